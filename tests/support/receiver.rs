//! An HTTP server on loopback that keeps what is posted to it.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use tokio::runtime::Runtime;

pub struct Receiver {
    pub url: String,
    status: Arc<AtomicU16>,
    taken: Arc<Mutex<Vec<(String, Bytes)>>>,
    _runtime: Runtime,
}

/// It stops with the runtime.
pub fn serve(router: axum::Router) -> (String, Runtime) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(
        axum::serve(listener, router.layer(axum::extract::DefaultBodyLimit::disable()))
            .into_future(),
    );
    (url, runtime)
}

impl Receiver {
    pub fn start() -> Self {
        let (status, taken) = (Arc::new(AtomicU16::new(200)), Arc::<Mutex<Vec<_>>>::default());
        let (answer, kept) = (status.clone(), taken.clone());
        let take = move |uri: Uri, body| async move {
            let status = StatusCode::from_u16(answer.load(Relaxed)).unwrap();
            kept.lock().unwrap().extend(status.is_success().then(|| (uri.path().to_owned(), body)));
            status
        };
        let (url, _runtime) = serve(axum::Router::new().fallback(take));
        Self { url, status, taken, _runtime }
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, Relaxed);
    }

    /// Of the requests that it has accepted, and whose path starts like this.
    pub fn bodies(&self, path: &str) -> Vec<Bytes> {
        self.taken
            .lock()
            .unwrap()
            .iter()
            .filter(|(own, _)| own.starts_with(path))
            .map(|(_, body)| body.clone())
            .collect()
    }

    pub fn json(&self, path: &str) -> Vec<serde_json::Value> {
        self.bodies(path).iter().map(|body| serde_json::from_slice(body).unwrap()).collect()
    }
}
