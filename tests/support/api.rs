//! A REST API on loopback, whose replies a closure gives.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Project;

pub struct Api {
    pub url: String,
    requests: Arc<Mutex<Vec<Asked>>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Clone)]
pub struct Asked {
    /// How many requests came before it.
    pub number: usize,
    pub time: Instant,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Api {
    /// `answer` may block.
    pub fn start<R: IntoResponse>(answer: impl Fn(&Asked) -> R + Send + Sync + 'static) -> Self {
        let (requests, answer) = (Arc::<Mutex<Vec<Asked>>>::default(), Arc::new(answer));
        let kept = requests.clone();
        let take = async move |method, uri, headers, body| -> Response {
            let asked = {
                let mut kept = kept.lock().unwrap();
                let number = kept.len();
                kept.push_mut(Asked { number, time: Instant::now(), method, uri, headers, body })
                    .clone()
            };
            tokio::task::spawn_blocking(move || answer(&asked).into_response()).await.unwrap()
        };
        let (url, _runtime) =
            super::receiver::serve(axum::Router::new().fallback(
                move |method, uri, headers, body| take.clone()(method, uri, headers, body),
            ));
        Self { url, requests, _runtime }
    }

    pub fn json(answer: impl Fn(&Asked) -> Value + Send + Sync + 'static) -> Self {
        Self::start(move |asked| axum::Json(answer(asked)))
    }

    pub fn requests(&self) -> Vec<Asked> {
        self.requests.lock().unwrap().clone()
    }

    /// With more keys for `[source]`, and those of the resource `rows`.
    pub fn project(&self, client: &str, resource: &str) -> Project {
        Project::with_source(
            &format!("type = 'rest_api'\nbase_url = '{}/v1'\n{client}", self.url),
            resource,
        )
    }
}

impl Asked {
    pub fn param(&self, name: &str) -> Option<String> {
        pairs(self.uri.query().unwrap_or_default().as_bytes()).remove(name)
    }

    pub fn number_at(&self, name: &str) -> Option<i64> {
        self.param(name).map(|text| text.parse().unwrap())
    }

    pub fn form(&self, name: &str) -> Option<String> {
        pairs(&self.body).remove(name)
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

fn pairs(encoded: &[u8]) -> HashMap<String, String> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

pub fn rows(ids: impl IntoIterator<Item = i64>) -> Value {
    ids.into_iter().map(|id| json!({"id": id})).collect()
}
