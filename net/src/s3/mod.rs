//! A client of an S3 store. It makes the coordinator's own requests, and signs those of workers and users.
//!
//! Its keys come from the standard variables and from nowhere else. Its calls block. Names of objects are relative
//! to the [`Place`].

mod calls;
mod place;

use std::io::Read;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_proto::wire::{Download, Piece, Route};
use muster_proto::{Hash, Refusal, limits};
use rusty_s3::actions::{
    CompleteMultipartUploadResponse, CreateMultipartUpload, ListObjectsV2, ListParts,
};
use rusty_s3::{Bucket, Credentials, S3Action};
use ureq::Agent;
use ureq::http::StatusCode;

use crate::direct::{Direct, agent_for, put_bytes};
use calls::Absence;
pub use calls::S3Error;
pub use place::Place;

/// The variables that hold the keys.
pub const KEY_VARIABLES: [&str; 3] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
];

const VALID_FOR: Duration = Duration::from_millis(limits::SIGNED_ADDRESS_MS);
const CHECKSUM: &str = "x-amz-checksum-sha256";
/// With this header, a `PUT` copies another object and checks no hash. MinIO obeys it even if it was not signed.
const COPY_SOURCE: &str = "x-amz-copy-source";
/// At such a store each address is signed with this condition for a copy, which no object meets.
const NO_COPY: (&str, &str) = ("x-amz-copy-source-if-match", "\"0\"");
/// Joining the parts of a large object can take minutes.
const JOIN_TIMEOUT: Duration = Duration::from_secs(900);
/// A larger bundle of certificates is not sent with each address. It is most likely a system's own.
const CERTIFICATES_BYTES: usize = 32 << 10;

type Result<T> = std::result::Result<T, S3Error>;

/// A client of one place in a bucket.
pub struct S3 {
    place: Place,
    bucket: Bucket,
    keys: Credentials,
    agent: Agent,
    route: Route,
    /// Whether the store is known to refuse a [`COPY_SOURCE`] that was not signed.
    is_strict: AtomicBool,
    trouble: Mutex<Option<Refusal>>,
    trying_again: Mutex<()>,
}

/// What the store says of an object.
pub struct Object {
    /// Its size.
    pub size: u64,
    /// The SHA-256 with which it was put, if it was put whole and with one.
    pub hash: Option<Hash>,
    /// Its `ETag`, which changes when other bytes are written to it.
    pub tag: Option<String>,
}

/// A part of a multipart upload that has arrived.
pub struct Part {
    /// Its number, from 1.
    pub number: u16,
    /// Its size.
    pub size: u64,
    etag: String,
}

impl S3 {
    /// Reads the keys and `AWS_CA_BUNDLE`. It makes no request.
    pub fn new(place: Place) -> std::result::Result<S3, Refusal> {
        // A key that was read from a file often ends with a line break.
        let read = |name| Some(std::env::var(name).ok()?.trim().to_owned());
        let [Some(id), Some(secret), token] =
            KEY_VARIABLES.map(|name| read(name).filter(|value| !value.is_empty()))
        else {
            return Err(Refusal::bad_input(
                format!("there are no keys for {place}"),
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; muster looks nowhere else",
            ));
        };
        let keys = match token {
            Some(token) => Credentials::new_with_token(id, secret, token),
            None => Credentials::new(id, secret),
        };
        let mut route = Route::default();
        if let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
            let pem = crate::tls::certificates_as_pem(path.as_ref()).map_err(|refusal| {
                Refusal::bad_input(refusal.message, "set AWS_CA_BUNDLE to a PEM file")
            })?;
            route.certificates = Some(pem);
        }
        let bucket = place.bucket()?;
        let agent = agent_for(&route, bucket.base_url().as_str(), None)?;
        let is_too_large = |pem: &mut String| pem.len() > CERTIFICATES_BYTES;
        if route.certificates.take_if(is_too_large).is_some() {
            tracing::warn!(
                "AWS_CA_BUNDLE is larger than 32 KiB, so workers and users trust only their systems' authorities; \
                 if the store has a private one, name a file with only its certificate"
            );
        }
        Ok(S3 {
            place,
            bucket,
            keys,
            agent,
            route,
            is_strict: AtomicBool::new(false),
            trouble: Mutex::default(),
            trying_again: Mutex::default(),
        })
    }

    /// Where its objects are.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// How others reach the store.
    pub fn route(&self) -> Route {
        self.route.clone()
    }

    /// Returns transfers for this process itself, which trust all of `AWS_CA_BUNDLE`.
    pub fn own_transfers(&self) -> Direct {
        Direct::with_agent(self.route(), self.agent.clone())
    }

    /// Whether objects would cross a network without TLS.
    pub fn is_unencrypted(&self) -> bool {
        crate::http::parse(&self.place.store())
            .is_ok_and(|uri| uri.scheme_str() == Some("http") && !crate::http::is_on_loopback(&uri))
    }

    fn signed_get(&self, name: &str) -> String {
        let key = self.place.key(name);
        let get = self.bucket.get_object(Some(&self.keys), &key);
        get.sign(VALID_FOR).into()
    }

    /// Signs an address from which one object can be read.
    pub fn sign_download(&self, name: &str, size: u64) -> Download {
        Download {
            route: self.route(),
            url: self.signed_get(name),
            size,
        }
    }

    /// Signs an address at which an object can be put. A store that [checks hashes](S3::checks_hashes) takes only
    /// the bytes with this hash there.
    pub fn sign_whole(&self, name: &str, hash: Hash, size: u64) -> Piece {
        let key = self.place.key(name);
        let put = self.bucket.put_object(Some(&self.keys), &key);
        let checksum = (CHECKSUM.to_owned(), BASE64_STANDARD.encode(hash.0));
        self.sign_put(put, 0..size, vec![checksum])
    }

    /// Signs an address for one part of an upload. It is of no use once the parts have been joined.
    pub fn sign_part(&self, name: &str, upload: &str, number: u16, range: Range<u64>) -> Piece {
        let key = self.place.key(name);
        let put = self
            .bucket
            .upload_part(Some(&self.keys), &key, number, upload);
        self.sign_put(put, range, Vec::new())
    }

    fn sign_put<'a>(
        &self,
        mut put: impl S3Action<'a>,
        range: Range<u64>,
        mut headers: Vec<(String, String)>,
    ) -> Piece {
        if !self.is_strict.load(Ordering::Relaxed) {
            headers.push((NO_COPY.0.to_owned(), NO_COPY.1.to_owned()));
        }
        let length = range.end - range.start;
        let signed = put.headers_mut();
        signed.insert("content-length", length.to_string());
        for (name, value) in headers.clone() {
            signed.insert(name, value);
        }
        Piece {
            offset: range.start,
            length,
            url: put.sign(VALID_FOR).into(),
            headers,
        }
    }

    /// Describes an object, if it exists. A store that keeps no hashes may refuse the request `with_hash`.
    pub fn head(&self, name: &str, with_hash: bool) -> Result<Option<Object>> {
        let mode = with_hash.then_some(("x-amz-checksum-mode", "ENABLED"));
        let key = self.place.key(name);
        let mut head = self.bucket.head_object(Some(&self.keys), &key);
        if let Some((header, value)) = mode {
            head.headers_mut().insert(header, value);
        }
        let url = head.sign(VALID_FOR);
        let send = || match mode {
            Some((header, value)) => self.agent.head(url.as_str()).header(header, value).call(),
            None => self.agent.head(url.as_str()).call(),
        };
        let Some(answer) = self.call_expecting(Absence::BareNotFound, send)? else {
            return Ok(None);
        };
        let header = |name| answer.headers().get(name)?.to_str().ok();
        let size = header("content-length").and_then(|size| size.parse().ok());
        let checksum = header(CHECKSUM).and_then(|it| BASE64_STANDARD.decode(it).ok());
        Ok(Some(Object {
            size: size.ok_or_else(|| self.not_s3("an object has no size"))?,
            hash: checksum.and_then(|bytes| bytes.try_into().ok()).map(Hash),
            tag: header("etag").map(str::to_owned),
        }))
    }

    /// Opens an object at `offset`, up to `end` or its own end.
    pub fn read(
        &self,
        name: &str,
        offset: u64,
        end: Option<u64>,
    ) -> Result<Option<Box<dyn Read + Send>>> {
        let url = self.signed_get(name);
        let last = end.map_or(String::new(), |end| (end - 1).to_string());
        let send = || match (offset, end) {
            (0, None) => self.agent.get(&url).call(),
            _ => {
                let range = format!("bytes={offset}-{last}");
                self.agent.get(&url).header("range", range).call()
            }
        };
        let answer = self.call(send)?;
        Ok(answer.map(|answer| Box::new(answer.into_body().into_reader()) as _))
    }

    /// Removes an object, if it exists.
    pub fn remove(&self, name: &str) -> Result<()> {
        let key = self.place.key(name);
        let delete = self.bucket.delete_object(Some(&self.keys), &key);
        let url = delete.sign(VALID_FOR);
        self.call(|| self.agent.delete(url.as_str()).call())
            .map(drop)
    }

    /// Lists up to `most` of the objects whose names begin with `folder`, each with the rest of its name and its size.
    pub fn list(&self, folder: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let prefix = self.place.key(folder);
        let mut objects = Vec::new();
        let mut list = self.bucket.list_objects_v2(Some(&self.keys));
        list.with_prefix(prefix.clone());
        list.with_max_keys(most.min(1000));
        loop {
            let url = list.sign(VALID_FOR);
            let answer = self.call(|| self.agent.get(url.as_str()).call())?;
            let page = self.parse(answer, ListObjectsV2::parse_response)?;
            for object in page.contents {
                if let Some(name) = object.key.strip_prefix(&prefix) {
                    objects.push((name.to_owned(), object.size.unwrap_or(0)));
                }
            }
            match page.next_continuation_token {
                Some(token) if objects.len() < most => list.with_continuation_token(token),
                _ => return Ok(objects),
            }
        }
    }

    /// Begins a multipart upload, and returns its id.
    pub fn begin_upload(&self, name: &str) -> Result<String> {
        let key = self.place.key(name);
        let create = self.bucket.create_multipart_upload(Some(&self.keys), &key);
        let url = create.sign(VALID_FOR);
        let answer = self.call(|| self.agent.post(url.as_str()).send(""))?;
        let created = self.parse(answer, CreateMultipartUpload::parse_response)?;
        Ok(created.upload_id().to_owned())
    }

    /// Lists the parts that have arrived, in order. Returns nothing if the upload does not exist.
    pub fn parts(&self, name: &str, upload: &str) -> Result<Option<Vec<Part>>> {
        let key = self.place.key(name);
        let mut parts = Vec::new();
        let mut list = self.bucket.list_parts(Some(&self.keys), &key, upload);
        loop {
            let url = list.sign(VALID_FOR);
            let Some(answer) = self.call(|| self.agent.get(url.as_str()).call())? else {
                return Ok(None);
            };
            let page = self.parse(Some(answer), ListParts::parse_response)?;
            parts.extend(page.parts.into_iter().map(|part| Part {
                number: part.number,
                size: part.size,
                etag: part.etag,
            }));
            match page.next_part_number_marker {
                Some(marker) => list.set_part_number_marker(marker),
                None => return Ok(Some(parts)),
            }
        }
    }

    /// Makes the object from all of its parts.
    pub fn join_parts(&self, name: &str, upload: &str, parts: &[Part]) -> Result<()> {
        let key = self.place.key(name);
        let etags = parts.iter().map(|part| part.etag.as_str());
        let complete = self
            .bucket
            .complete_multipart_upload(Some(&self.keys), &key, upload, etags);
        let url = complete.sign(VALID_FOR);
        let body = complete.body();
        let answer = self.call(|| {
            let config = self.agent.post(url.as_str()).config();
            let request = config.timeout_per_read(Some(JOIN_TIMEOUT)).build();
            request.send(&body)
        })?;
        self.parse(answer, |xml| {
            CompleteMultipartUploadResponse::parse(xml.trim_start()).map(drop)
        })
    }

    /// Removes the parts of an upload, if it exists.
    pub fn abort_upload(&self, name: &str, upload: &str) -> Result<()> {
        let key = self.place.key(name);
        let abort = self
            .bucket
            .abort_multipart_upload(Some(&self.keys), &key, upload);
        let url = abort.sign(VALID_FOR);
        self.call(|| self.agent.delete(url.as_str()).call())
            .map(drop)
    }

    /// Finds out, with a small object, whether the store refuses bytes that lack the signed hash, and reports the
    /// hash of those that it takes. It fails if the keys may not write there.
    pub fn checks_hashes(&self, name: &str) -> Result<bool> {
        let (right, wrong) = (b"right", b"wrong");
        let hash = Hash::of(right);
        let sign = || self.sign_whole(name, hash, right.len() as u64);
        let status_of = |piece: &Piece, bytes: &[u8]| match put_bytes(&self.agent, piece, bytes) {
            Ok(answer) => Ok(answer.status()),
            Err(error) => Err(self.unreachable(error)),
        };
        let mut as_copy = sign();
        let absent = format!("{}/{}.absent", self.bucket.name(), self.place.key(name));
        as_copy.headers.push((COPY_SOURCE.to_owned(), absent));
        let is_strict = status_of(&as_copy, right)? == StatusCode::FORBIDDEN;
        self.is_strict.store(is_strict, Ordering::Relaxed);

        let piece = sign();
        let put = self.call(|| put_bytes(&self.agent, &piece, right));
        let reports_hash = match put.and_then(|_| self.head(name, true)) {
            // It does not know one of the two headers.
            Err(error) if error.0.code == muster_proto::Code::BadInput => {
                return self.remove(name).map(|()| false);
            }
            object => object?.is_some_and(|it| it.hash == Some(hash)),
        };
        let refuses_wrong = status_of(&piece, wrong)? == StatusCode::BAD_REQUEST;
        self.remove(name)?;
        Ok(reports_hash && refuses_wrong)
    }
}
