//! A stand-in for Entra ID, OneLake and the Fabric API on loopback, as strict as they are known to be.
//! It has one workspace with one lakehouse, whose files lie in a local folder.

mod api;
mod entra;
mod onelake;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::Query;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub const WORKSPACE: &str = "11111111-aaaa-4bbb-8ccc-000000000001";
pub const LAKEHOUSE: &str = "22222222-aaaa-4bbb-8ccc-000000000002";
pub const SECRET: &str = "s3cr3t~value";

pub struct Fabric {
    pub url: String,
    world: Arc<Mutex<World>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub struct World {
    folder: PathBuf,
    pub has_schemas: bool,
    /// By path, such as `Tables/dbo/orders`, each with its target.
    pub shortcuts: BTreeMap<String, Value>,
    pub sql_refreshes: usize,
    /// Tables that the SQL endpoint cannot sync.
    pub unsyncable: Vec<String>,
    /// Throttles some requests, revokes tokens, and answers 500 to some writes that it has stored.
    pub chaos: Option<fastrand::Rng>,
    /// Requests whose method and path start like this get this status.
    pub outage: Option<(String, u16)>,
    pub token_seconds: i64,
    /// Each with its audience and its end.
    tokens: HashMap<String, (String, i64)>,
    tokens_issued: usize,
    /// Requests that came with a token past its end.
    pub late_requests: usize,
    last_revocation: Option<Instant>,
    blocks: HashMap<String, Bytes>,
    polls: usize,
    /// As in `GET /blob/…`, each with the length of its reply.
    pub requests: Vec<(String, u64)>,
    /// Folders that were in Tables/ at any moment without being tables.
    pub unidentified: Vec<PathBuf>,
}

pub struct Request {
    method: Method,
    path: Vec<String>,
    query: HashMap<String, String>,
    headers: HeaderMap,
    body: Bytes,
}

impl Fabric {
    pub fn start(folder: PathBuf) -> Self {
        ["Files", "Tables"]
            .iter()
            .for_each(|area| std::fs::create_dir_all(folder.join(area)).unwrap());
        let world = Arc::new(Mutex::new(World { folder, token_seconds: 3600, ..World::default() }));
        let shared = world.clone();
        let serve = move |method, uri: Uri, Query(query), headers, body| async move {
            let decode = |part| {
                percent_encoding::percent_decode_str(part).decode_utf8().unwrap().into_owned()
            };
            let path = uri.path().split('/').skip(1).map(decode).collect();
            shared.lock().unwrap().answer(&Request { method, path, query, headers, body })
        };
        let (url, runtime) = super::receiver::serve(axum::Router::new().fallback(serve));
        Self { url, world, _runtime: runtime }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn endpoints(&self) -> String {
        format!("endpoint = '{0}/blob'\napi_endpoint = '{0}/v1'", self.url)
    }

    pub fn credentials(&self) -> String {
        format!(
            "credentials = {{ type = 'service_principal', tenant_id = 'tenant', client_id = 'app', client_secret = '{SECRET}', authority_host = '{}' }}",
            self.url
        )
    }
}

pub fn url_of(path: &str) -> String {
    format!("abfss://{WORKSPACE}@onelake.dfs.fabric.microsoft.com/{LAKEHOUSE}/{path}")
}

impl World {
    fn answer(&mut self, request: &Request) -> Response {
        let line = format!("{} /{}", request.method, request.path.join("/"));
        let fate = self.chaos.as_mut().map_or(u8::MAX, |random| random.u8(..40));
        let response = match (&self.outage, fate) {
            (Some((start, status)), _) if line.starts_with(start) => error(*status, "Outage"),
            (_, 0 | 1) => ([("retry-after", "0")], error(429, "RequestBlocked")).into_response(),
            _ => {
                if fate == 2
                    && self.last_revocation.is_none_or(|time| time.elapsed().as_secs() >= 2)
                {
                    (self.tokens, self.last_revocation) = (HashMap::new(), Some(Instant::now()));
                }
                let response = match request.path[0].as_str() {
                    "blob" => self.authorized(request, "https://storage.azure.com", Self::onelake),
                    "v1" => self.authorized(request, "https://api.fabric.microsoft.com", Self::api),
                    _ => self.entra(request),
                };
                if matches!(fate, 3..=5) && request.method != Method::GET {
                    error(500, "InternalError")
                } else {
                    response
                }
            }
        };
        self.requests.push((line, axum::body::HttpBody::size_hint(response.body()).lower()));
        response
    }

    fn authorized(
        &mut self,
        request: &Request,
        audience: &str,
        serve: fn(&mut Self, &Request) -> Response,
    ) -> Response {
        match request
            .header("authorization")
            .strip_prefix("Bearer ")
            .and_then(|token| self.tokens.get(token))
        {
            Some((_, end)) if has_passed(*end) => {
                self.late_requests += 1;
                error(401, "Unauthorized")
            }
            Some((own, _)) if own == audience => serve(self, request),
            _ => error(401, "Unauthorized"),
        }
    }

    pub fn has_ended_token(&self) -> bool {
        self.tokens.values().any(|(_, end)| has_passed(*end))
    }

    pub fn count(&self, start: &str) -> usize {
        self.requests.iter().filter(|(line, _)| line.starts_with(start)).count()
    }
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn parts(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }
}

fn has_passed(second: i64) -> bool {
    second <= chrono::Utc::now().timestamp()
}

fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response()
}

fn error(status: u16, code: &str) -> Response {
    reply(status, json!({"errorCode": code}))
}
