//! The HTTP client with which spans are exported. It blocks, which suits the threads that export.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use muster_proto::Refusal;
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use ureq::Agent;

use super::setting;

/// An adapter that lets the OTLP exporter use `ureq`.
#[derive(Debug)]
pub struct Http(Agent);

impl Http {
    pub fn new() -> Result<Http, Refusal> {
        let timeout = setting("TIMEOUT")
            .and_then(|millis| millis.parse().ok())
            .unwrap_or(10_000);
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_millis(timeout)));
        if setting("ENDPOINT").is_some_and(|url| url.starts_with("https")) {
            config = config.tls_config(crate::tls::for_https(
                setting("CERTIFICATE").map(PathBuf::from).as_deref(),
            )?);
        }
        Ok(Http(config.build().into()))
    }
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (parts, mut body) = self.0.run(request.map(Vec::from))?.into_parts();
        Ok(Response::from_parts(parts, body.read_to_vec()?.into()))
    }
}
