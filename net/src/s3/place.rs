//! Says where in which S3 store objects are kept.

use std::fmt;

use muster_proto::Refusal;
use rusty_s3::{Bucket, UrlStyle};
use serde::{Deserialize, Serialize};

/// An object's whole key has at most 1,024 bytes.
const PREFIX_BYTES: usize = 512;

/// A prefix in a bucket of a store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    bucket: String,
    /// It is empty, or ends with a slash.
    prefix: String,
    /// The store's URL. If it is absent, the store is Amazon's.
    pub endpoint: Option<String>,
    /// The bucket's region, which is part of each signature.
    pub region: String,
}

/// Whether a name means the same in a URL, to every store, and to one that keeps its objects as files.
fn is_plain(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !["", ".", ".."].contains(&name) && name.bytes().all(is_plain)
}

impl Place {
    /// Reads `s3://BUCKET/PREFIX`.
    pub fn new(url: &str, endpoint: Option<String>, region: String) -> Result<Place, Refusal> {
        let wrong = || {
            Refusal::bad_input(
                format!("`{url}` is not a place in a bucket"),
                format!(
                    "write `folder`, or s3://BUCKET/PREFIX with ASCII letters, digits, `.`, `_` and `-` between single slashes, and a prefix of at most {PREFIX_BYTES} bytes"
                ),
            )
        };
        let path = url.strip_prefix("s3://").ok_or_else(wrong)?;
        let path = format!("{}/", path.trim_end_matches('/'));
        let (bucket, prefix) = path.split_once('/').ok_or_else(wrong)?;
        if !path.split_terminator('/').all(is_plain) || prefix.len() > PREFIX_BYTES + 1 {
            return Err(wrong());
        }
        if !is_plain(&region) {
            let message = format!("`{region}` is not a region");
            return Err(Refusal::bad_input(message, "write one such as eu-west-1"));
        }
        let place = Place {
            bucket: bucket.to_owned(),
            prefix: prefix.to_owned(),
            endpoint: endpoint.map(|url| url.trim_end_matches('/').to_owned()),
            region,
        };
        place.bucket()?;
        Ok(place)
    }

    /// Whether both hold the same objects.
    pub fn is_same(&self, other: &Place) -> bool {
        self.bucket == other.bucket
            && self.prefix == other.prefix
            && self.endpoint == other.endpoint
    }

    /// Returns the flags of `muster coordinator` that name it.
    pub fn flags(&self) -> String {
        let mut flags = format!("--blobs {self}");
        if let Some(endpoint) = &self.endpoint {
            flags += &format!(" --s3-endpoint {endpoint}");
        }
        flags
    }

    pub(super) fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Returns the URL of the store.
    pub fn store(&self) -> String {
        let amazon = || format!("https://s3.{}.amazonaws.com", self.region);
        self.endpoint.clone().unwrap_or_else(amazon)
    }

    pub(super) fn bucket(&self) -> Result<Bucket, Refusal> {
        // The text is not repeated, since it may hold a password.
        let wrong = |why: &dyn fmt::Display| {
            Refusal::bad_input(
                format!("the S3 endpoint cannot be used: {why}"),
                "give --s3-endpoint a URL such as https://s3.example.com:9000",
            )
        };
        let store = self.store();
        if store.contains(['@', '?', '#']) {
            return Err(wrong(&"it has more than a host, a port and a path"));
        }
        if !store.contains("://") {
            return Err(wrong(&"it does not begin with http:// or https://"));
        }
        // Amazon's certificates do not cover a bucket with a dot in its name.
        let style = if self.endpoint.is_some() || self.bucket.contains('.') {
            UrlStyle::Path
        } else {
            UrlStyle::VirtualHost
        };
        let url = store.parse().map_err(|error| wrong(&error))?;
        Bucket::new(url, style, self.bucket.clone(), self.region.clone())
            .map_err(|error| wrong(&error))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = format!("{}/{}", self.bucket, self.prefix);
        write!(f, "s3://{}", path.trim_end_matches('/'))
    }
}
