//! Parses the URL of a scheduler.

use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// A scheduler's host and port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Address {
    /// A name, an IPv4 address, or an IPv6 address in brackets.
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        // Ballista's own clients write `df://`.
        let place = ["http://", "df://"].iter().find_map(|scheme| url.strip_prefix(scheme)).unwrap_or(url);
        let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
            None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)),
        };
        let parts = place.trim_end_matches('/').rsplit_once(':').filter(|(host, _)| is_host(host));
        // The error does not quote the URL, because it may contain a password.
        parts.and_then(|(host, port)| Some(Self { host: host.to_owned(), port: port.parse().ok()? })).ok_or_else(|| {
            Error::build("that is not a scheduler's URL; write a host and a port, as in http://127.0.0.1:50050")
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_host_and_a_port_and_nothing_else() {
        let read = |url: &str| url.parse::<Address>().map(|address| address.to_string()).ok();
        for url in ["http://box-1:50050/", "df://box-1:50050", "box-1:50050"] {
            assert_eq!(read(url).as_deref(), Some("http://box-1:50050"));
        }
        assert_eq!(read("[::1]:7").as_deref(), Some("http://[::1]:7"));
        for url in ["", "box", "https://box:1", "http://box:70000", "http://me:secret@box:1", "box:1/path", ":1"] {
            assert_eq!(read(url), None, "{url}");
        }
    }
}
