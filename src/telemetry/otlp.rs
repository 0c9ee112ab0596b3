//! Sets up OTLP over HTTP by the standard `OTEL_*` variables.

use std::time::Duration;

use bytes::Bytes;
use opentelemetry::KeyValue;
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{LogExporter, MetricExporter, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::SdkLoggerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use reqwest::blocking::Client;

use super::troubles::{Topic, Troubles};
use crate::error::{Error, Result};
use crate::storage::http;
use crate::variable;

/// The signals share their clients, since reading the system's certificates takes long.
pub struct Otlp {
    troubles: Troubles,
    plain: Option<Client>,
    secure: Option<Client>,
}

/// The library keeps the failures of its exports to itself.
#[derive(Debug)]
struct Watched {
    client: Client,
    signal: &'static str,
    troubles: Troubles,
}

#[async_trait::async_trait]
impl HttpClient for Watched {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let reply = self.client.send_bytes(request).await.map_err(|error| {
            error.downcast().map_or_else(
                |_| Error::system("its reply was unreadable"),
                |error| http::broken(*error),
            )
        });
        let status = reply.as_ref().map(Response::status).map_err(Error::clone);
        self.troubles.note(Topic::Signal(self.signal), status.and_then(http::expect_success));
        reply.map_err(|error| error.cause.clone().into())
    }
}

/// The library's own message may quote a header or a password.
fn malformed<E>(_: E) -> Error {
    Error::usage("an OTEL_EXPORTER_OTLP_* variable is malformed").with_hint(
        "give an http:// or https:// endpoint; the protocol is http/protobuf, usually on port 4318",
    )
}

pub fn resource() -> Resource {
    let resource = Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
    if is_named { resource } else { resource.with_service_name("freshet") }.build()
}

impl Otlp {
    pub fn new(troubles: Troubles) -> Self {
        Self { troubles, plain: None, secure: None }
    }

    /// None if the signal is off.
    fn client(&mut self, signal: &'static str) -> Result<Option<Watched>> {
        let setting = |name| {
            variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
                .or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let is_on = variable("OTEL_SDK_DISABLED")
            .is_none_or(|value| !value.eq_ignore_ascii_case("true"))
            && variable(&format!("OTEL_{signal}_EXPORTER"))
                .is_none_or(|names| names.contains("otlp"));
        let Some(endpoint) = setting("ENDPOINT").filter(|_| is_on) else { return Ok(None) };
        if let Some(asked) = setting("PROTOCOL").filter(|asked| asked != "http/protobuf") {
            self.troubles
                .note(Topic::Protocol, Err(Error::usage(format!("{asked} is not offered"))));
        }
        let timeout = setting("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(10_000);
        let builder = Client::builder()
            .timeout(Duration::from_millis(timeout))
            .redirect(reqwest::redirect::Policy::none());
        let (shared, builder) = match endpoint.starts_with("http://") {
            true => (&mut self.plain, builder.tls_certs_only([])),
            false => (&mut self.secure, builder),
        };
        if shared.is_none() {
            *shared = Some(builder.build()?);
        }
        Ok(shared.clone().map(|client| Watched { client, signal, troubles: self.troubles.clone() }))
    }

    pub fn traces(&mut self) -> Result<Option<SdkTracerProvider>> {
        let Some(client) = self.client("TRACES")? else { return Ok(None) };
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(client)
            .build()
            .map_err(malformed)?;
        Ok(Some(
            SdkTracerProvider::builder()
                .with_resource(resource())
                .with_batch_exporter(exporter)
                .build(),
        ))
    }

    pub fn logs(&mut self) -> Result<Option<SdkLoggerProvider>> {
        let Some(client) = self.client("LOGS")? else { return Ok(None) };
        let exporter = LogExporter::builder()
            .with_http()
            .with_http_client(client)
            .build()
            .map_err(malformed)?;
        Ok(Some(
            SdkLoggerProvider::builder()
                .with_resource(resource())
                .with_batch_exporter(exporter)
                .build(),
        ))
    }

    pub fn metrics(&mut self) -> Result<Option<MetricExporter>> {
        let build = |client| {
            MetricExporter::builder()
                .with_http()
                .with_http_client(client)
                .build()
                .map_err(malformed)
        };
        self.client("METRICS")?.map(build).transpose()
    }
}
