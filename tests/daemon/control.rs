//! Reloads, pauses, the API, the webhook and systemd's socket.

use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use super::{add_job, hold_up, linger};
use crate::support::daemon::Daemon;
use crate::support::receiver::Receiver;
use crate::support::store::Kind;
use crate::support::{Project, eventually, records};

const PATIENCE: Duration = Duration::from_secs(60);

fn with_job(trigger: &str) -> Project {
    let project = Project::on(Kind::Local);
    add_job(&project, "job", trigger);
    project
}

#[test]
fn job_files_reload_and_a_broken_edit_keeps_the_last_good_version() {
    let project = with_job("watch = true");
    let daemon = Daemon::start(&project);
    add_job(&project, "job", "wach = true");
    daemon.await_log("its last good version stays");
    daemon.await_log("did you mean `watch`");
    project.land("a.jsonl", records([1]));
    daemon.await_ids("job", [1]);

    add_job(&project, "new", "watch = true");
    daemon.await_ids("new", [1]);
    project.remove("jobs/job.toml");
    daemon.await_log("job is gone");
    project.land("b.jsonl", records([2]));
    daemon.await_ids("new", [1, 2]);
    assert_eq!(project.ids("job"), [1]);
}

#[test]
fn systemd_hears_of_readiness_life_a_reload_and_the_stop() {
    let project = with_job("every = '${file:secrets/step}'");
    project.write("secrets/step", "1h");
    let socket = UnixDatagram::bind(project.path("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |words: &str| {
        // The watchdog's messages keep the socket from timing out.
        let (start, mut message) = (Instant::now(), [0; 256]);
        loop {
            let length = socket.recv(&mut message).unwrap();
            if String::from_utf8_lossy(&message[..length]).contains(words) {
                break;
            }
            assert!(start.elapsed() < PATIENCE, "gave up waiting for {words:?}");
        }
    };
    let path = project.path("notify");
    let daemon = Daemon::with(
        &project,
        &[("NOTIFY_SOCKET", path.to_str().unwrap()), ("WATCHDOG_USEC", "30000000")],
    );
    ["READY=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(hear);
    project.write("secrets/step", "2h");
    daemon.signal("HUP");
    ["RELOADING=1\nMONOTONIC_USEC=", "READY=1"].into_iter().for_each(hear);
    assert_eq!(daemon.get("/api/jobs/job")["trigger"], "every 2h");
    daemon.stop();
    hear("STOPPING=1");
}

#[test]
fn commands_work_beside_the_daemon_and_a_pause_outlasts_it() {
    let project = with_job("watch = true");
    let daemon = Daemon::start(&project);
    project.freshet("daemon --listen 127.0.0.1:0").fails(1, &["another daemon"]);
    project.freshet(&format!("health --listen {}", daemon.address)).succeeds();
    project.freshet("pause job").succeeds();
    daemon.await_job("job", "state", "idle");
    // By the time another job has loaded the file, the paused one has had its chance.
    let only_loads = |daemon: &Daemon, witness| {
        daemon.await_ids(witness, [1]);
        [witness, "job"].into_iter().for_each(|job| daemon.await_job(job, "state", "idle"));
        assert_eq!(project.ids("job"), [0; 0]);
    };
    add_job(&project, "before", "watch = true");
    project.land("a.jsonl", records([1]));
    only_loads(&daemon, "before");
    daemon.stop();

    project.remove("jobs/before.toml");
    add_job(&project, "after", "watch = true");
    let daemon = Daemon::start(&project);
    project.freshet("status").succeeds().prints("paused");
    only_loads(&daemon, "after");
    project.remove("state");
    eventually("the pause is back", || project.freshet("status").stdout.contains("paused"));
    project.freshet("daemon --listen 127.0.0.1:0").fails(1, &["another daemon"]);
    project.freshet("resume job").succeeds();
    daemon.await_ids("job", [1]);

    assert_eq!(daemon.post("job", "pause"), 200);
    project.land("b.jsonl", records([2]));
    project.run().succeeds().prints("Loaded 1 row");
    project.freshet("packages list job").succeeds();
    assert_eq!(daemon.post("job", "resume"), 200);
    project.land("c.jsonl", records([3]));
    daemon.await_ids("job", 1..4);
}

#[test]
fn a_cancelled_run_loads_nothing_and_is_not_tried_again() {
    let project = with_job("retry_delay = '1ms'");
    project.land("a.jsonl", records([1]));
    let (lock, daemon) = (hold_up(&project, "job"), Daemon::start(&project));
    assert_eq!(
        [("job", "cancel"), ("nobody", "run"), ("job", "run")]
            .map(|(job, action)| daemon.post(job, action)),
        [409, 404, 202]
    );
    daemon.await_job("job", "state", "running");
    assert_eq!(daemon.post("job", "cancel"), 202);
    assert_eq!(daemon.await_runs("job", 1)[0]["status"], "stopped");
    daemon.await_job("job", "state", "idle");
    assert!(daemon.get("/api/jobs/job")["retry_at"].is_null());
    drop(lock);
    assert_eq!(daemon.runs("job").len(), 1);
    assert_eq!(project.ids("job"), [0; 0]);
}

#[test]
fn a_stop_in_the_middle_of_a_run_loses_nothing() {
    let project = Project::with_source("type = 'command'\ncommand = ['/bin/sh', 'source.sh']", "");
    project.write("rows", records(0..20_000));
    project.write(
        "source.sh",
        r#"PATH=/usr/bin:/bin
        grep -q given "$FRESHET_STATE" || cat rows
        echo '{"given": true}' > "$FRESHET_STATE"
        if [ ! -f started ]; then touch started; exec sleep 60; fi"#,
    );
    let daemon = Daemon::start(&project);
    assert_eq!(daemon.post("job", "run"), 202);
    eventually("the run has its rows", || project.path("started").exists());
    daemon.stop();
    assert!(project.ids("rows").is_empty());
    project.run().succeeds();
    assert!(project.ids("rows") == Vec::from_iter(0..20_000));
}

#[test]
fn the_api_answers_no_other_site_and_no_one_without_its_token() {
    let project = with_job("");
    project.freshet("daemon --listen 0.0.0.0:0").fails(2, &["needs a token"]);
    let daemon = Daemon::start(&project);
    for headers in [
        "Origin: https://other.example\r\n",
        "Origin: null\r\n",
        "Sec-Fetch-Site: cross-site\r\n",
        "Host: other.example\r\n",
    ] {
        for line in ["GET /api/jobs", "POST /api/jobs/job/run"] {
            assert_eq!(daemon.request(line, headers).0, 403, "{line} with {headers}");
        }
    }
    assert_eq!(daemon.request("GET /api/jobs/job/run", "").0, 405);
    assert_eq!(
        daemon.request("GET /api/jobs", &format!("Origin: http://{}\r\n", daemon.address)).0,
        200
    );
    assert!(daemon.runs("job").is_empty());
    daemon.stop();

    let daemon = Daemon::with(&project, &[("FRESHET_API_TOKEN", "0123456789abcdef")]);
    let status =
        |token| daemon.request("GET /api/jobs", &format!("Authorization: Bearer {token}\r\n")).0;
    assert_eq!(["", "0123456789abcde", "0123456789abcdef"].map(status), [401, 401, 200]);
    assert_eq!(["GET /healthz", "GET /readyz"].map(|line| daemon.request(line, "").0), [200; 2]);
}

#[test]
fn the_webhook_hears_once_of_each_failure_recovery_new_column_and_delay() {
    let (project, hook) =
        (with_job("watch = true\nretries = 1\nretry_delay = '50ms'"), Receiver::start());
    project.write("freshet.toml", format!("daemon.webhook = '{}/secret'", hook.url));
    let mut heard = 0;
    let mut hear = |words: &str| {
        eventually(words, || hook.bodies("/secret").len() > heard);
        let body = &hook.json("/secret")[heard];
        assert!(body["text"].as_str().unwrap().contains(words), "no {words:?} in {body}");
        assert_eq!(body["attachments"][0]["content"]["type"], "AdaptiveCard");
        heard += 1;
    };

    let daemon = Daemon::start(&project);
    project.write("landing/a.jsonl", records([1]));
    hear("`job` is new, with id (bigint)");
    project.write("landing/<!channel>.jsonl", "{\n");
    hear("failed: &lt;!channel&gt;.jsonl, line 1");
    daemon.stop();
    let daemon = Daemon::start(&project);
    daemon.await_log("line 1");
    project.write("landing/<!channel>.jsonl", "{\"id\": 2, \"more\": true}\n");
    hear("has recovered");
    hear("has gained more (bool)");
    add_job(&project, "job", "expect_every = '1s'");
    hear("has not succeeded within 1s");
    add_job(&project, "job", "expect_every = '1s'\nwatch = true\nretries = 0");
    project.write("landing/b.jsonl", "{\n");
    hear("failed: b.jsonl");
    linger(1500);
    assert_eq!(hook.bodies("/secret").len(), heard);
    assert!(!daemon.log().contains("secret"));
}
