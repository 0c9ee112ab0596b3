//! Credentials, retries and limits.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use crate::support::api::{Api, rows};

const KEY: &str = "s3cr/et+key";

#[test]
fn each_kind_of_credentials_stays_on_its_host() {
    let kinds = [
        ("type = 'bearer', token = 'T'", "authorization", "Bearer T"),
        ("type = 'http_basic', username = 'u', password = 'p'", "authorization", "Basic dTpw"),
        ("type = 'api_key', api_key = 'K', name = 'X-Key'", "x-key", "K"),
        ("type = 'api_key', api_key = 'K', name = 'key', location = 'cookie'", "cookie", "key=K"),
        ("type = 'api_key', api_key = 'K', name = 'key', location = 'query'", "key", "K"),
    ];
    for (auth, name, expected) in kinds {
        let other = Api::start(|asked| match asked.uri.path() {
            "/moved" => Json(json!({"data": rows([3]), "next": "/linked"})),
            _ => Json(json!({"data": rows([4])})),
        });
        let moved = format!("{}/moved", other.url);
        let api = Api::start(move |asked| match asked.number {
            0 => Json(json!({"data": rows([1]), "next": "/v1/second"})).into_response(),
            1 => Redirect::temporary("/v1/third").into_response(),
            2 => Json(json!({"data": rows([2]), "next": "/v1/fourth"})).into_response(),
            _ => Redirect::temporary(&moved).into_response(),
        });
        let project =
            api.project(&format!("auth = {{ {auth} }}\nheaders = {{ X-Tenant = 'ours' }}"), "");
        project.run().succeeds();
        assert_eq!(project.ids("rows"), [1, 2, 3, 4]);
        for (server, is_home) in [(&api, true), (&other, false)] {
            for asked in server.requests() {
                let given = asked.param(name).unwrap_or(asked.header(name).to_owned());
                assert_eq!(
                    (&*given, asked.header("x-tenant")),
                    if is_home { (expected, "ours") } else { ("", "") },
                    "{auth}"
                );
            }
        }
    }
}

#[test]
fn a_key_is_in_no_message_and_no_record_even_if_the_server_repeats_it() {
    let api = Api::start(|asked| {
        (StatusCode::BAD_REQUEST, format!("bad {} for {:?}", asked.uri, asked.param("key")))
    });
    let typed = format!(
        "auth = {{ type = 'api_key', api_key = '{KEY}', name = 'key', location = 'query' }}\nmax_attempts = 1"
    );
    let projects = [
        api.project(&typed, ""),
        api.project("max_attempts = 1", "endpoint = { params = { key = '${KEY}' } }"),
        api.project("max_attempts = 1", &format!("endpoint = {{ params = {{ key = '{KEY}' }} }}")),
    ];
    let check = |words: &str| {
        for project in &projects {
            let ran = project
                .freshet_with("run job", &[("KEY", KEY), ("OPENLINEAGE_URL", "http://127.0.0.1:1")])
                .fails(1, &[words, "/v1/rows"]);
            assert!(!ran.stderr.contains("s3cr"), "{}", ran.stderr);
            assert!(project.files_holding("s3cr").iter().all(|path| path == "jobs/job.toml"));
        }
    };
    check("400 Bad Request: bad");
    drop(api);
    check("no answer");
}

#[test]
fn passing_faults_are_retried_and_a_wait_is_kept() {
    let api = Api::start(|asked| match asked.number {
        0 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
        1 => (StatusCode::FORBIDDEN, [("retry-after", "0")]).into_response(),
        number => {
            std::thread::sleep(Duration::from_millis(if number == 2 { 1500 } else { 0 }));
            Json(rows([1])).into_response()
        }
    });
    let project = api.project("timeout = '1s'", "");
    project.run().succeeds();
    let requests = api.requests();
    assert_eq!((project.ids("rows"), requests.len()), (vec![1], 4));
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(1));

    let down = Api::start(|_| StatusCode::SERVICE_UNAVAILABLE);
    down.project("max_attempts = 2", "").run().fails(1, &["503", "2 attempts"]);
    assert_eq!(down.requests().len(), 2);
    let closed = Api::start(|_| {
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")])
    });
    closed.project("", "").run().fails(1, &["429", "asks to wait"]);
}

#[test]
fn the_rate_limit_holds_for_all_requests_together() {
    let api = Api::json(|_| rows(0..10));
    let started = std::time::Instant::now();
    api.project(
        "rate_limit = '20/s'",
        "[resources.children]\nendpoint = 'rows/{resources.rows.id}/children'",
    )
    .run()
    .succeeds();
    assert!(api.requests()[10].time - started >= Duration::from_millis(500));
}

#[test]
fn a_compressed_reply_is_read_up_to_the_limit() {
    let api = Api::start(|asked| {
        assert!(asked.header("accept-encoding").contains("gzip"));
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        write!(packed, "\u{feff}[{{\n\"id\": 1}}{}]", " ".repeat(20_000)).unwrap();
        ([("content-encoding", "gzip")], packed.finish().unwrap())
    });
    let project = api.project("", "");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1]);
    api.project("max_reply_size = '10kB'", "")
        .run()
        .fails(1, &["larger than 10", "max_reply_size"]);
    Api::start(|_| "<html>Sign in</html>").project("", "").run().fails(1, &["not JSON", "Sign in"]);
}

#[test]
fn client_credentials_are_exchanged_once_and_again_when_turned_down() {
    let api = Api::start(|asked| {
        match (asked.uri.path(), asked.header("authorization")) {
        ("/token", _) => Json(json!({"access_token": format!("t{}", asked.number), "expires_in": 3600})).into_response(),
        (_, "Bearer t0") if asked.number > 2 => StatusCode::UNAUTHORIZED.into_response(),
        _ => Json(json!({"data": rows([asked.number as i64]), "next": (asked.number < 5).then(|| format!("/v1/{}", asked.number))})).into_response(),
    }
    });
    let auth = format!(
        "type = 'oauth2_client_credentials', access_token_url = '{}/token', client_id = 'me', client_secret = 'mine', access_token_request_data = {{ audience = 'x' }}",
        api.url
    );
    let project = api.project(&format!("auth = {{ {auth} }}"), "");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 5]);
    let form = ["grant_type", "client_id", "client_secret", "audience"]
        .map(|name| api.requests()[0].form(name).unwrap());
    assert_eq!(form, ["client_credentials", "me", "mine", "x"]);
}

#[test]
fn a_new_refresh_token_is_stored_at_once_and_each_retry_is_signed_afresh() {
    let issued = Mutex::new(0);
    let api = Api::start(move |asked| {
        let mut issued = issued.lock().unwrap();
        match asked.uri.path() {
            "/token" if asked.form("refresh_token") != Some(format!("refresh-{issued}")) => {
                StatusCode::BAD_REQUEST.into_response()
            }
            "/token" => {
                *issued += 1;
                Json(json!({"access_token": format!("access-{issued}"), "expires_in": 1, "refresh_token": format!("refresh-{issued}")})).into_response()
            }
            _ => match asked.header("authorization") {
                "Bearer access-1" => {
                    (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response()
                }
                "Bearer access-2" => {
                    (StatusCode::NOT_FOUND, "no rows for access-2").into_response()
                }
                _ => Json(rows([1])).into_response(),
            },
        }
    });
    let auth = format!(
        "type = 'oauth2_refresh_token', access_token_url = '{}/token', client_id = 'me', refresh_token = 'refresh-0', token_file = 'keys/token'",
        api.url
    );
    let (project, file) = (api.project(&format!("auth = {{ {auth} }}"), ""), "keys/token");
    assert!(!project.run().fails(1, &["404"]).stderr.contains("access-2"));
    assert_eq!(std::fs::read_to_string(project.path(file)).unwrap(), "refresh-2");
    assert_eq!(project.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1]);
    assert_eq!(project.files_holding("refresh-"), ["jobs/job.toml", file]);
    assert_eq!(project.files_holding("access-"), [""; 0]);
}
