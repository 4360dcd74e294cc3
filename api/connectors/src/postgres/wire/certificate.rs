//! The few fields of an X.509 certificate that rustls does not give us.

use chrono::{DateTime, NaiveDateTime, Utc};
use rustls::crypto::ring::cipher_suite::{TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384};

/// Object identifiers, as DER writes them.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1d, 0x11];
const RSA_WITH: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01];
const ECDSA_WITH: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03];

/// The tags of a certificate's version, and of its extensions.
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;

/// One value in DER.
#[derive(Clone, Copy)]
struct Element<'a> {
    tag: u8,
    contents: &'a [u8],
    /// Its tag, its length and its contents.
    whole: &'a [u8],
}

impl<'a> Element<'a> {
    /// The value that `bytes` start with.
    fn first(bytes: &'a [u8]) -> Option<Self> {
        let ([tag, first], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match *first {
            short @ ..=0x7f => (usize::from(short), rest),
            long @ 0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(long & 0x7f))?;
                (digits.iter().fold(0, |length, digit| length << 8 | usize::from(*digit)), rest)
            }
            _ => return None,
        };
        let contents = rest.get(..length)?;
        Some(Self { tag: *tag, contents, whole: &bytes[..bytes.len() - rest.len() + length] })
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let mut rest = self.contents;
        std::iter::from_fn(move || Self::first(rest).inspect(|child| rest = &rest[child.whole.len()..]))
    }

    /// If it is a pair whose first half is the identifier `id`, its second half.
    fn value_of(self, id: &[u8]) -> Option<Self> {
        self.children().next().filter(|first| first.contents == id).and(self.children().last())
    }
}

/// A certificate, which has not been verified.
pub struct Certificate<'a> {
    whole: &'a [u8],
    algorithm: &'a [u8],
    validity: Element<'a>,
    subject: Element<'a>,
    extensions: Option<Element<'a>>,
    /// Its `SubjectPublicKeyInfo`.
    pub public_key: &'a [u8],
}

impl<'a> Certificate<'a> {
    pub fn parse(whole: &'a [u8]) -> Option<Self> {
        let mut parts = Element::first(whole)?.children();
        // The serial number, the algorithm and the issuer come before the validity.
        let mut fields = parts.next()?.children().skip_while(|field| field.tag == VERSION).skip(3);
        Some(Self {
            whole,
            algorithm: parts.next()?.children().next()?.contents,
            validity: fields.next()?,
            subject: fields.next()?,
            public_key: fields.next()?.whole,
            extensions: fields.find(|field| field.tag == EXTENSIONS).and_then(|field| field.children().next()),
        })
    }

    /// The subject's common name. It counts as a host name only if there are no alternative names.
    pub fn only_name(&self) -> Option<&'a [u8]> {
        let mut extensions = self.extensions.into_iter().flat_map(Element::children);
        if extensions.any(|extension| extension.value_of(ALTERNATIVE_NAMES).is_some()) {
            return None;
        }
        let name = self.subject.children().flat_map(Element::children).find_map(|pair| pair.value_of(COMMON_NAME));
        name.map(|name| name.contents)
    }

    pub fn is_valid_at(&self, now: DateTime<Utc>) -> bool {
        let time = |time: Element<'_>| {
            let text = std::str::from_utf8(time.contents).ok()?;
            // A year of two digits lies between 1950 and 2049.
            let century = match text.len() {
                13 if text < "50" => "20",
                13 => "19",
                _ => "",
            };
            Some(NaiveDateTime::parse_from_str(&format!("{century}{text}"), "%Y%m%d%H%M%SZ").ok()?.and_utc())
        };
        let mut ends = self.validity.children().map(time);
        matches!((ends.next(), ends.next()), (Some(Some(from)), Some(Some(to))) if (from..=to).contains(&now))
    }

    /// The hash that binds a SCRAM login to this certificate (RFC 5929), if it is SHA-256 or SHA-384.
    pub fn binding_hash(&self) -> Option<Vec<u8>> {
        let suite = match self.algorithm.split_last()? {
            (5 | 11, RSA_WITH) | (2, ECDSA_WITH) => TLS13_AES_128_GCM_SHA256,
            (12, RSA_WITH) | (3, ECDSA_WITH) => TLS13_AES_256_GCM_SHA384,
            _ => return None,
        };
        Some(suite.tls13()?.common.hash_provider.hash(self.whole).as_ref().to_vec())
    }
}
