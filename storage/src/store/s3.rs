//! Opens `s3://bucket/prefix`, with settings from the usual `AWS_*` variables.

use std::{io, sync::Arc};

use object_store::{
    ClientOptions, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
    path::Path,
};

use super::{Cache, RemoteStore, s3_http::RetryingConnector};
use crate::{Error, Result};

/// Set to `true` to let a process without other credentials ask its machine's metadata service.
const INSTANCE_CREDENTIALS: &str = "RIPPLE_INSTANCE_CREDENTIALS";

/// Opens the store at `url`, with settings from the environment. It makes no request yet.
pub fn open_s3(url: &str, cache: Cache) -> Result<RemoteStore> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    open(url, &variables.collect::<Vec<_>>(), cache)
}

fn open(url: &str, variables: &[(String, String)], cache: Cache) -> Result<RemoteStore> {
    let rest = url.strip_prefix("s3://").unwrap_or(url).trim_end_matches('/');
    // Whatever comes before an `@` may be a password, so this URL is not shown.
    if rest.contains('@') {
        return Err(Error::Storage(
            "an s3:// URL cannot hold `@` or credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into(),
        ));
    }
    let refuse = |why: &dyn std::fmt::Display| Error::Storage(format!("cannot open {url}: {why}"));
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
        return Err(refuse(&"it does not name a bucket; write s3://bucket/prefix"));
    }
    let prefix = Path::parse(prefix).map_err(|error| refuse(&error))?;

    let mut builder = AmazonS3Builder::new().with_client_options(ClientOptions::new().with_timeout_disabled());
    for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
        // A value that was read from a file or pasted often ends in a line break.
        let value = value.trim();
        if let Some(key) = name.to_ascii_lowercase().parse().ok().filter(|_| !value.is_empty()) {
            check_setting(key, value).map_err(|flaw| refuse(&format_args!("{name} {flaw}")))?;
            builder = builder.with_config(key, value);
        }
    }
    let get = |key: Key| builder.get_config_value(&key);
    let has = |key: Key| get(key).is_some();
    let is_on = |value: &str| ["true", "1", "yes", "on"].contains(&value.to_lowercase().as_str());
    let has_credentials = (has(Key::AccessKeyId) && has(Key::SecretAccessKey))
        || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile))
        || get(Key::SkipSignature).is_some_and(|value| is_on(&value))
        || variables.iter().any(|(name, value)| name == INSTANCE_CREDENTIALS && is_on(value));
    if !has_credentials {
        return Err(refuse(&format_args!(
            "there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or {INSTANCE_CREDENTIALS}=true to use this machine's role"
        )));
    }

    let endpoint = get(Key::S3Endpoint).or_else(|| get(Key::Endpoint)).unwrap_or_default();
    let secrets = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token].into_iter().filter_map(get).collect();
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let builder =
        builder.clone().with_bucket_name(bucket).with_http_connector(RetryingConnector).with_retry(no_retries);
    // An endpoint that starts with `http://` is an explicit choice, so it needs no further setting.
    let builder = if endpoint.starts_with("http://") { builder.with_allow_http(true) } else { builder };
    let objects = Arc::new(builder.build().map_err(|error| refuse(&error))?);
    RemoteStore::new(objects, prefix, format!("s3://{rest}"), secrets, cache).map_err(|error: io::Error| refuse(&error))
}

/// Refuses a value that cannot go into a header or a URL, on which `object_store` would panic. The error never shows it.
fn check_setting(key: Key, value: &str) -> Result<(), &'static str> {
    let is_web_address = || {
        let has_scheme = value.starts_with("http://") || value.starts_with("https://");
        let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/[]%".contains(c));
        has_scheme && is_plain && url::Url::parse(value).is_ok()
    };
    match key {
        Key::Client(_) => Ok(()),
        _ if value.contains(char::is_control) => Err("holds a line break or another control character; set it again"),
        Key::AccessKeyId | Key::Token if !value.is_ascii() => Err("holds a character that is not ASCII; set it again"),
        Key::Region | Key::DefaultRegion if !value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) => {
            Err("is not the name of a region, such as us-east-1")
        }
        Key::Endpoint | Key::S3Endpoint if value.contains('@') => {
            Err("cannot hold credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        }
        Key::Endpoint | Key::S3Endpoint if !is_web_address() => Err("is not a URL such as https://host:9000"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(url: &str, variables: &[(&str, &str)]) -> String {
        let variables: Vec<_> = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        open(url, &variables, Cache::new(None, 0)).unwrap_err().to_string()
    }

    #[test]
    fn it_fails_at_once_without_credentials_and_never_shows_any() {
        let endpoint = ("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
        assert!(refusal("s3://bucket/prefix", &[endpoint]).contains("AWS_ACCESS_KEY_ID"));
        assert!(refusal("s3://bucket", &[endpoint, ("AWS_ACCESS_KEY_ID", "half")]).contains(INSTANCE_CREDENTIALS));
        assert!(!refusal("s3://key:hunter2/x@bucket/prefix", &[endpoint]).contains("hunter2"));
        assert!(refusal("s3:///prefix", &[endpoint]).contains("s3://bucket/prefix"));
    }

    #[test]
    fn a_trailing_line_break_is_ignored_and_other_bad_values_are_named_but_not_shown() {
        let sound = [
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1\n"),
            ("AWS_ACCESS_KEY_ID", "key\r\n"),
            ("AWS_SECRET_ACCESS_KEY", "secret\n"),
        ];
        let variables = sound.map(|(name, value)| (name.to_owned(), value.to_owned()));
        assert!(open("s3://bucket", &variables, Cache::new(None, 0)).is_ok());
        for (name, value) in [
            ("AWS_ACCESS_KEY_ID", "hunter\n2"),
            ("AWS_SESSION_TOKEN", "hunter\u{a0}2"),
            ("AWS_REGION", "hunter 2"),
            ("AWS_ENDPOINT_URL", "hunter:2"),
            ("AWS_ENDPOINT_URL", "http://me:hunter2@127.0.0.1:1"),
        ] {
            let message = refusal("s3://bucket", &[&sound[..], &[(name, value)]].concat());
            assert!(message.contains(name) && !message.contains("hunter"), "{message}");
        }
    }
}
