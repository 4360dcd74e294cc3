//! Time limits and retries for requests to S3.
//!
//! Those of `object_store` do not fit our needs. Its time limit covers a whole request, so an upload on a slow link
//! never finishes. It does not retry S3's `RequestTimeout`, or a conditional put or a delete whose connection was
//! reset. All of our requests are safe to repeat, because a commit that seems to fail reads its manifest back.

use std::{
    pin::pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
    },
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

/// A request is repeated for this long after it first fails.
const RETRY_PERIOD: Duration = Duration::from_secs(60);
/// The pause before the first retry. It doubles for each retry, up to [`MAX_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(4);
/// How long the server may be silent.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// An upload's progress is not visible, so its time limit is the time that it would take at this speed.
const MIN_UPLOAD_BYTES_PER_SECOND: u64 = 64 << 10;

/// Makes HTTP clients with these limits and retries.
#[derive(Debug)]
pub struct RetryingConnector;

impl HttpConnector for RetryingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(RetryingClient::new(ReqwestConnector::default().connect(options)?)))
    }
}

/// An HTTP client that adds time limits and retries to another.
#[derive(Debug)]
struct RetryingClient {
    client: HttpClient,
    retry_period: Duration,
    /// The total size of the request bodies that are being sent now, and so share the link.
    uploading_bytes: AtomicU64,
    /// When the retries of a request last ran out, if no request has succeeded since.
    gave_up_at: Mutex<Option<Instant>>,
}

/// Subtracts a body's size from `uploading_bytes` when it is dropped.
struct UploadGuard<'a>(&'a AtomicU64, u64);

impl Drop for UploadGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl RetryingClient {
    fn new(client: HttpClient) -> Self {
        Self { client, retry_period: RETRY_PERIOD, uploading_bytes: AtomicU64::new(0), gave_up_at: Mutex::new(None) }
    }

    /// Sends `request` once, and waits for the start of the response.
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let bytes = request.body().content_length() as u64;
        self.uploading_bytes.fetch_add(bytes, Relaxed);
        let _counted = UploadGuard(&self.uploading_bytes, bytes);
        let start = Instant::now();
        let mut response = pin!(self.client.execute(request));
        let mut limit = MAX_SILENCE;
        while start.elapsed() < limit {
            let upload_time = Duration::from_secs(self.uploading_bytes.load(Relaxed) / MIN_UPLOAD_BYTES_PER_SECOND);
            limit = limit.max(MAX_SILENCE + upload_time);
            if let Ok(response) = timeout(Duration::from_secs(1), &mut response).await {
                return response;
            }
        }
        Err(timed_out())
    }

    /// Sends `request` once. Returns the whole response, and whether it reports a failure that is worth retrying.
    async fn attempt(&self, request: HttpRequest) -> Result<(HttpResponse, bool), HttpError> {
        let is_post = request.method() == "POST";
        let (head, body) = self.send(request).await?.into_parts();
        let mut stream = body.bytes_stream();
        let mut pieces = Vec::new();
        while let Some(piece) = timeout(MAX_SILENCE, stream.try_next()).await.map_err(|_| timed_out())?? {
            pieces.push(piece);
        }
        let body = Bytes::from(pieces.concat());
        let has_code = |code: &str| memchr::memmem::find(&body, format!("<Code>{code}</Code>").as_bytes()).is_some();
        let is_transient = match head.status.as_u16() {
            // S3 answers a POST with 200 before it knows the outcome.
            200 => is_post && (has_code("InternalError") || has_code("SlowDown")),
            400 => has_code("RequestTimeout") || has_code("IncompleteBody"),
            501 => false,
            408 | 429 | 500.. => true,
            _ => false,
        };
        Ok((HttpResponse::from_parts(head, body.into()), is_transient))
    }
}

#[async_trait::async_trait]
impl HttpService for RetryingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // Do not retry during a known outage, or the clean-up after a failed run would wait for another minute.
        let is_down = self.gave_up_at.lock().is_some_and(|time| time.elapsed() < self.retry_period);
        let mut first_failure = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let failure = match self.attempt(request.clone()).await {
                Ok((response, false)) => {
                    *self.gave_up_at.lock() = None;
                    return Ok(response);
                }
                failure => failure.map(|(response, _)| response),
            };
            if is_down {
                return failure;
            }
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= self.retry_period {
                *self.gave_up_at.lock() = Some(Instant::now());
                return failure;
            }
            sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }
}

fn timed_out() -> HttpError {
    HttpError::new(HttpErrorKind::Timeout, std::io::Error::other("the server did not answer in time"))
}

#[cfg(test)]
mod tests {
    use std::{collections::VecDeque, sync::Arc};

    use super::*;

    /// A status and a body, or `None` for a reset connection.
    type Answer = Option<(u16, &'static str)>;

    /// A server that gives its answers in order, and then repeats the last one.
    #[derive(Debug, Clone)]
    struct Scripted(Arc<Mutex<VecDeque<Answer>>>);

    #[async_trait::async_trait]
    impl HttpService for Scripted {
        async fn call(&self, _: HttpRequest) -> Result<HttpResponse, HttpError> {
            let mut answers = self.0.lock();
            let answer = if answers.len() > 1 { answers.pop_front().unwrap() } else { answers[0] };
            let reset = || HttpError::new(HttpErrorKind::Interrupted, std::io::Error::other("reset"));
            let (status, body) = answer.ok_or_else(reset)?;
            let mut response = HttpResponse::new(body.to_owned().into());
            *response.status_mut() = status.try_into().unwrap();
            Ok(response)
        }
    }

    fn client(answers: &[Answer]) -> (RetryingClient, Scripted) {
        let server = Scripted(Arc::new(Mutex::new(answers.iter().copied().collect())));
        (RetryingClient::new(HttpClient::new(server.clone())), server)
    }

    async fn post(client: &RetryingClient) -> u16 {
        let mut request = HttpRequest::new(Vec::new().into());
        *request.method_mut() = "POST".parse().unwrap();
        client.call(request).await.unwrap().status().as_u16()
    }

    #[tokio::test]
    async fn failures_that_may_pass_are_retried_and_others_are_not() {
        let done = Some((204, ""));
        let timeout = Some((400, "<Error><Code>RequestTimeout</Code></Error>"));
        let late_failure = Some((200, "<Error><Code>InternalError</Code></Error>"));
        for failure in [None, timeout, late_failure, Some((503, "")), Some((429, ""))] {
            assert_eq!(post(&client(&[failure, done]).0).await, 204, "{failure:?}");
        }
        for status in [400, 403, 404, 412, 501] {
            assert_eq!(post(&client(&[Some((status, "")), done]).0).await, status);
        }
    }

    #[tokio::test]
    async fn once_a_request_has_failed_for_good_the_next_is_not_retried_until_one_succeeds() {
        let (client, server) = client(&[Some((503, ""))]);
        let client = RetryingClient { retry_period: Duration::ZERO, ..client };
        assert_eq!(post(&client).await, 503);
        let client = RetryingClient { retry_period: RETRY_PERIOD, ..client };
        *server.0.lock() = [503, 204, 503, 204].map(|status| Some((status, ""))).into();
        assert_eq!([post(&client).await, post(&client).await, post(&client).await], [503, 204, 204]);
    }
}
