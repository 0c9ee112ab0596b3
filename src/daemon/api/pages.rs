//! The dashboard's files. They hold no data, so they need no token.

use axum::Router;
use axum::routing::get;

/// Nothing comes from elsewhere, no inline script runs, and no other page may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! scripts {
    ($($name:literal),*) => { [$((concat!("/", $name), "text/javascript", include_str!(concat!("../ui/", $name)))),*] };
}

pub fn router() -> Router {
    let files = [
        ("/", "text/html; charset=utf-8", include_str!("../ui/index.html")),
        ("/style.css", "text/css", include_str!("../ui/style.css")),
        ("/icon.svg", "image/svg+xml", include_str!("../ui/icon.svg")),
    ];
    let scripts = scripts!(
        "app.js",
        "api.js",
        "dom.js",
        "parts.js",
        "jobs.js",
        "runs.js",
        "tables.js",
        "graph.js",
        "attention.js"
    );
    files.into_iter().chain(scripts).fold(Router::new(), |router, (path, kind, text)| {
        let headers = [
            ("content-type", kind),
            ("content-security-policy", POLICY),
            ("cache-control", "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}
