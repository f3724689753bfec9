//! Makes one request to an S3 store, and explains why it has failed.

use std::sync::PoisonError;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use muster_proto::{Code, Refusal, text};
use ureq::Body;
use ureq::http::StatusCode;

use super::S3;

/// S3 answers a few requests in a thousand with an error of its own, and wants them repeated.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_times(3);
/// The largest answer that is read whole. A page of a listing has a few hundred kilobytes.
const XML_BYTES: u64 = 16 << 20;

pub(super) type Response = ureq::http::Response<Body>;

/// Why the store has not done what it was asked. The code is `unavailable` if waiting may help.
#[derive(Clone, Debug)]
pub struct S3Error(pub Refusal);

/// How a store says that an object or an upload does not exist.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Absence {
    /// With a 404 whose body names what is lacking. Any other 404 may come from a proxy whose store is away.
    Named,
    /// With any 404, since the answer to a `HEAD` has no body.
    BareNotFound,
}

impl S3 {
    /// Returns why the latest request failed, if it did.
    pub fn trouble(&self) -> Option<Refusal> {
        let trouble = self.trouble.lock();
        trouble.unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Makes a request, and returns nothing if its object or its upload does not exist.
    pub(super) fn call(
        &self,
        send: impl Fn() -> Result<Response, ureq::Error>,
    ) -> Result<Option<Response>, S3Error> {
        self.call_expecting(Absence::Named, send)
    }

    pub(super) fn call_expecting(
        &self,
        absence: Absence,
        send: impl Fn() -> Result<Response, ureq::Error>,
    ) -> Result<Option<Response>, S3Error> {
        // While the store fails, one thread at a time waits for it.
        let _alone = match self.trouble() {
            Some(trouble) => Some(self.trying_again.try_lock().map_err(|_| S3Error(trouble))?),
            None => None,
        };
        let try_once = || match send() {
            Ok(answer) if may_pass(answer.status()) => Err(Ok(Box::new(answer))),
            Ok(answer) => Ok(answer),
            Err(error) => Err(Err(error)),
        };
        let answer = try_once
            .retry(RETRIES)
            .when(|failure| !matches!(failure, Err(ureq::Error::Timeout(_))))
            .call()
            .or_else(|failure| failure.map(|answer| *answer));
        let outcome = match answer {
            Ok(answer) if answer.status().is_success() => Ok(Some(answer)),
            Ok(answer) => self.explain(answer, absence).map_or(Ok(None), Err),
            Err(error) => Err(self.unreachable(error)),
        };
        *self.trouble.lock().unwrap_or_else(PoisonError::into_inner) =
            outcome.as_ref().err().map(|error| error.0.clone());
        outcome
    }

    /// Reads an answer's XML with `parse`.
    pub(super) fn parse<T, E: std::fmt::Display>(
        &self,
        answer: Option<Response>,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, S3Error> {
        let mut answer = answer.ok_or_else(|| self.not_s3("it answered 404"))?;
        let body = answer.body_mut().with_config().limit(XML_BYTES);
        let xml = body.read_to_string().map_err(|it| self.unreachable(it))?;
        // A long request is answered with 200 at once, and may fail afterwards.
        if let Some(code) = element(&xml, "Code") {
            return Err(self.unreachable(format!("it failed with {code:.100}")));
        }
        parse(&xml).map_err(|error| self.not_s3(error))
    }

    pub(super) fn unreachable(&self, cause: impl std::fmt::Display) -> S3Error {
        let cause = cause.to_string();
        let store = self.place.store();
        S3Error(if cause.contains("certificate") {
            let remedy = if cause.contains("CaUsedAsEndEntity") {
                "give the store a certificate that is no authority itself; with `openssl req -x509`, add `-addext basicConstraints=CA:FALSE`"
            } else if cause.contains("not valid for name") {
                "give --s3-endpoint a name that the certificate has"
            } else {
                "check its dates, and that the file in AWS_CA_BUNDLE holds the authority that signed it"
            };
            Refusal::new(
                Code::NotAllowed,
                format!("the S3 store at {store} is not trusted ({cause})"),
                remedy,
            )
        } else {
            Refusal::unavailable(
                format!("the S3 store at {store} does not answer ({cause})"),
                "check that it runs, and that --s3-endpoint or AWS_ENDPOINT_URL names it, with the right one of http:// and https://",
            )
        })
    }

    pub(super) fn not_s3(&self, cause: impl std::fmt::Display) -> S3Error {
        let cause = text::clip(&cause.to_string(), 200);
        S3Error(Refusal::bad_input(
            format!("{} does not answer as S3 does: {cause}", self.place.store()),
            "give --s3-endpoint the address of the store's API",
        ))
    }

    /// Says why the store has refused, unless it only lacks the object or the upload.
    fn explain(&self, mut answer: Response, absence: Absence) -> Option<S3Error> {
        let status = answer.status();
        let region = answer.headers().get("x-amz-bucket-region").cloned();
        let xml = answer.body_mut().read_to_string().unwrap_or_default();
        let region = region.as_ref().and_then(|it| it.to_str().ok());
        let region = region.or(element(&xml, "Region"));
        let code = element(&xml, "Code").unwrap_or_default();
        let said = match element(&xml, "Message") {
            Some(message) => format!("{code:.100}: {message:.300}"),
            None => status.to_string(),
        };
        let (place, store) = (&self.place, self.place.store());
        let refusal = match region.filter(|region| *region != place.region) {
            _ if code == "NoSuchBucket" => Refusal::not_found(
                format!("the bucket of {place} does not exist at {store}"),
                "make it first, or correct --blobs",
            ),
            _ if status == StatusCode::NOT_FOUND => {
                let is_absent = absence == Absence::BareNotFound
                    || ["NoSuchKey", "NoSuchUpload"].contains(&code);
                return (!is_absent).then(|| self.not_s3("it answered 404"));
            }
            _ if may_pass(status) => return Some(self.unreachable(said)),
            Some(region) if status != StatusCode::FORBIDDEN => Refusal::bad_input(
                format!("{place} is not in the region {}", place.region),
                format!("give the coordinator --s3-region {region:.100}"),
            ),
            _ if status == StatusCode::FORBIDDEN || code.contains("Token") => Refusal::new(
                Code::NotAllowed,
                format!("{store} refuses the keys for {place} ({said})"),
                "check the coordinator's AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, what they may do there, and its clock",
            ),
            _ => Refusal::bad_input(
                format!("{store} refuses a request for {place} ({said})"),
                "check --blobs, --s3-region, and whether --s3-endpoint needs http:// or https://",
            ),
        };
        Some(S3Error(refusal))
    }
}

/// Whether a status stands for a fault of the store that may pass. With 501 a store refuses a header that it lacks.
fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED
}

/// Returns the text of an element of an error's XML, which rusty-s3 does not read.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0).filter(|text| !text.is_empty())
}
