//! Secrets in every place that can hold one, and failures that would show them.

use crate::support::daemon::Daemon;
use crate::support::receiver::Receiver;
use crate::support::{Project, records};

/// It is valid base64, as an account key must be.
const SECRET: &str = "hunter22hunter22";

/// Each is wrong in its own way, or is refused by the server at `@`, with these words.
const PLACES: [(&str, &str); 12] = [
    (
        "url = 's3://b/k', endpoint = '@', credentials = { type = 'access_key', access_key_id = 'id', secret_access_key = '§', session_token = '§' }",
        "403 Forbidden",
    ),
    (
        "url = 'az://c/k', account = 'a', endpoint = '@', credentials = { type = 'account_key', account_key = '§' }",
        "403 Forbidden",
    ),
    (
        "url = 'az://c/k', account = 'a', endpoint = '@', credentials = { type = 'sas', sas_token = 'sv=1&sig=§' }",
        "403 Forbidden",
    ),
    (
        "url = 'az://c/k', account = 'a', endpoint = '@', credentials = { type = 'token', token = '${SECRET}' }",
        "403 Forbidden",
    ),
    (
        "url = 'az://c/k', account = 'a', endpoint = '@', credentials = { type = 'token_file', token_file = 'secret' }",
        "403 Forbidden",
    ),
    (
        "url = 'az://c/k', account = 'a', endpoint = '@', credentials = { type = 'token_command', command = ['/bin/sh', '-c', 'exit 1', '§'] }",
        "/bin/sh ended with",
    ),
    (
        "url = 'az://c/k', account = 'a', endpoint = '@', credentials = { type = 'service_principal', tenant_id = 't', client_id = 'c', client_secret = '${file:secret}', authority_host = '@' }",
        "token answered 403",
    ),
    (
        "url = 'az://c/k?sig=§', account = 'a', endpoint = '@', credentials.type = 'anonymous'",
        "cannot have a password",
    ),
    (
        "url = 's3://id:§\\x40b/k', endpoint = '@', credentials.type = 'anonymous'",
        "cannot have a password",
    ),
    (
        "url = 's3://b/k', endpoint = '@/?key=§', credentials.type = 'anonymous'",
        "no password or query",
    ),
    ("url = 's3://b/k', endpoint = '@', credentials = '§'", "expected a table"),
    ("url = 's3://b/k', endpoint = '@', credentials = { type = '${SECRET}' }", "unknown value"),
];

#[test]
fn no_secret_reaches_output_spans_events_pages_or_the_state() {
    let (project, store, collector) =
        (Project::with_resource("glob = '*'"), Receiver::start(), Receiver::start());
    store.answer_with(403);
    project.write("secret", SECRET);
    project.land("a.jsonl", records([1]));
    project.write(
        "freshet.toml",
        format!("[daemon]\ntoken = '{SECRET}'\nwebhook = '{}/hook/{SECRET}'", collector.url),
    );
    let header = format!("authorization={SECRET}");
    let variables = [
        ("SECRET", SECRET),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url),
        ("OTEL_EXPORTER_OTLP_HEADERS", &header),
        ("OPENLINEAGE_URL", &collector.url),
        ("OPENLINEAGE_API_KEY", SECRET),
    ];
    let (mut seen, mut jobs) = (Vec::new(), Vec::new());
    for (place, words) in PLACES {
        for (source, destination) in [(place, "url = 'lake'"), ("url = 'landing'", place)] {
            let name = format!("job{}", jobs.len());
            let job = format!(
                "source = {{ type = 'filesystem', {source} }}\ndestination = {{ dataset = 'bronze', {destination} }}\nresources.rows.glob = '*'\ntrigger.retries = 0"
            );
            project.write(
                &format!("jobs/{name}.toml"),
                job.replace('@', &store.url).replace("\\x40", "@").replace('§', SECRET),
            );
            let ran = project.freshet_with(&format!("run {name} --json"), &variables);
            assert!(ran.stderr.contains(words), "no {words:?} in: {}", ran.stderr);
            let is_valid = ran.status == Some(1);
            assert!(is_valid || ran.status == Some(2), "{name}");
            jobs.push((name, is_valid));
            seen.push(ran.stdout + &ran.stderr);
        }
    }
    for command in ["check", "status", "schema"] {
        let ran = project.freshet_with(command, &variables);
        assert_eq!(ran.status == Some(0), command == "status", "{command}");
        seen.push(ran.stdout + &ran.stderr);
    }
    let (daemon, bearer) =
        (Daemon::with(&project, &variables), format!("Authorization: Bearer {SECRET}\r\n"));
    for (name, is_valid) in jobs {
        seen.push(daemon.text(&format!("POST /api/jobs/{name}/run"), &bearer).1);
        if is_valid {
            daemon.await_log(&format!("{name} (api): Failed"));
        }
    }
    for page in ["api/jobs", "api/runs?limit=100", "api/lineage", "api/tables", "metrics"] {
        let (status, body) = daemon.text(&format!("GET /{page}"), &bearer);
        assert_eq!(status, 200);
        seen.push(body);
    }
    daemon.stop();
    let files = walkdir::WalkDir::new(project.path("state"))
        .into_iter()
        .map(|file| file.unwrap().into_path());
    let stored = files.chain([project.path("log")]).flat_map(std::fs::read);
    let sent = collector.bodies("/").into_iter().map(Vec::from);
    assert!(
        ["/v1/traces", "/v1/logs", "/api/v1/lineage", "/hook"]
            .iter()
            .all(|path| !collector.bodies(path).is_empty())
    );
    seen.extend(stored.chain(sent).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    for text in seen {
        assert!(
            !text.contains(SECRET),
            "{}",
            text.lines().find(|line| line.contains(SECRET)).unwrap()
        );
    }
}
