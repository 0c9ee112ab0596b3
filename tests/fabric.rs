//! A lakehouse URL and a credential make tables appear.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::daemon::Daemon;
use crate::support::fabric::{LAKEHOUSE, SECRET, WORKSPACE, url_of};
use crate::support::store::Kind;
use crate::support::tables::Table;
use crate::support::{LANDING, Project, Ran, eventually, header, orders, records};

const ROWS: &str = "[resources.rows]\nglob = '*'";

fn lakehouse() -> Project {
    let project = Project::on(Kind::OneLake);
    project.set_job("job", ROWS);
    project
}

/// `keys` go into the destination, and stand in for the credentials if they have any.
fn aim(project: &Project, url: &str, keys: &str, resources: &str) {
    let fabric = project.fabric();
    let credentials =
        if keys.contains("credentials") { String::new() } else { fabric.credentials() };
    let destination = format!("url = '{url}'\n{}\n{credentials}\n{keys}", fabric.endpoints());
    project.set_job("job", &(header(LANDING, &destination) + resources));
}

fn shortcuts(project: &Project) -> Vec<String> {
    project.fabric().world().shortcuts.keys().cloned().collect()
}

fn refreshes(project: &Project) -> usize {
    project.fabric().world().sql_refreshes
}

#[test]
fn every_spelling_of_a_lakehouse_is_the_same_place() {
    let project = lakehouse();
    let urls = [
        "abfss://Sales v2.1@onelake.dfs.fabric.microsoft.com/Raw data.v1.Lakehouse/Files/lake"
            .to_owned(),
        "https://onelake.dfs.fabric.microsoft.com/sales%20v2.1/Raw%20data.v1.lakehouse/Files/lake/"
            .to_owned(),
        format!(
            "https://onelake.blob.fabric.microsoft.com/{WORKSPACE}/Raw data.v1.Lakehouse/Files/lake"
        ),
        url_of("Files/lake").replace(LAKEHOUSE, &LAKEHOUSE.to_uppercase()),
    ];
    for (id, url) in (0..).zip(&urls) {
        project.land(&format!("{id}.jsonl"), records([id]));
        aim(&project, url, "", ROWS);
        project.run().succeeds().prints("Loaded 1 row");
    }
    assert_eq!(project.ids("rows"), [0, 1, 2, 3]);
    aim(&project, &urls[0].replace("Raw", "Row"), "", ROWS);
    project.run().fails(1, &["no lakehouse named `Row data.v1`", "`Raw data.v1`"]);
}

#[test]
fn each_table_gets_one_shortcut_and_new_columns_refresh_the_sql_endpoint() {
    for (has_schemas, folder) in [(false, "Tables"), (true, "Tables/bronze")] {
        let project = lakehouse();
        project.fabric().world().has_schemas = has_schemas;
        project.land("1.jsonl", records([1]));
        project.run().succeeds().prints(&format!("made the shortcut {folder}/rows"));
        let target = json!({"oneLake": {"workspaceId": WORKSPACE, "itemId": LAKEHOUSE, "path": "Files/lake/bronze/rows"}});
        assert_eq!(project.fabric().world().shortcuts[&format!("{folder}/rows")], target);

        project.fabric().world().requests.clear();
        project.land("2.jsonl", records([2]));
        project.run().succeeds();
        assert_eq!((refreshes(&project), project.fabric().world().count("GET /v1")), (1, 0));

        project.land("3.jsonl", r#"{"id": 3, "items": [1]}"#.to_owned() + "\n");
        project.run().succeeds();
        project.land("4.jsonl", r#"{"id": 4, "more": 1}"#.to_owned() + "\n");
        project.run().succeeds().prints("refreshed the SQL endpoint");
        assert_eq!(refreshes(&project), 3);

        project.remove("state");
        assert!(!project.run().succeeds().stdout.contains("shortcut"));
        assert_eq!(
            shortcuts(&project),
            [format!("{folder}/rows"), format!("{folder}/rows__items")]
        );
    }
}

#[test]
fn the_job_says_when_to_refresh_and_whether_to_make_shortcuts() {
    for (keys, expected) in
        [("sql_refresh = 'always'", (2, 1)), ("sql_refresh = 'never'\nshortcuts = false", (0, 0))]
    {
        let project = lakehouse();
        aim(&project, &url_of("Files/lake"), keys, ROWS);
        for id in [1, 2, 2] {
            project.land(&format!("{id}.jsonl"), records([id]));
            project.run().succeeds();
        }
        assert_eq!((refreshes(&project), shortcuts(&project).len()), expected);
    }
}

#[test]
fn a_failure_to_publish_keeps_the_rows_and_is_made_up_for() {
    let project = lakehouse();
    project.land("1.jsonl", records([1]));
    project.fabric().world().outage = Some(("POST /v1".to_owned(), 403));
    project.run().succeeds().prints("warning: the rows are loaded, but `rows` has no shortcut yet");
    project.freshet("status").succeeds().prints("Contributor");
    project.fabric().world().outage = None;
    project.fabric().world().unsyncable = vec!["other".to_owned(), "rows".to_owned()];
    project.run().succeeds().prints("made the shortcut").prints("not refreshed: rows: cannot sync");
    project.fabric().world().unsyncable.pop();
    project.run().succeeds().prints("refreshed the SQL endpoint");
    assert_eq!(
        (project.ids("rows"), shortcuts(&project)),
        (vec![1], vec!["Tables/rows".to_owned()])
    );
}

#[test]
fn a_changed_schema_or_shortcuts_key_takes_effect_without_new_rows() {
    let project = lakehouse();
    project.fabric().world().has_schemas = true;
    project.land("1.jsonl", records([1]));
    for keys in ["shortcuts = false", "", "schema = 'dbo'"] {
        aim(&project, &url_of("Files/lake"), keys, ROWS);
        project.run().succeeds();
    }
    assert_eq!(shortcuts(&project), ["Tables/bronze/rows", "Tables/dbo/rows"]);
}

#[test]
fn two_datasets_do_not_share_a_table_in_a_lakehouse_without_schemas() {
    let project = lakehouse();
    aim(&project, &url_of("Tables"), "", ROWS);
    project.land("1.jsonl", records([1]));
    project.run().succeeds();
    let job = std::fs::read_to_string(project.path("jobs/job.toml")).unwrap();
    project.write("jobs/other.toml", job.replace("bronze", "silver").replace("landing", "more"));
    project.write("more/2.jsonl", records([2]));
    project.freshet("run other").fails(1, &["belongs to the dataset `bronze`"]);
}

#[test]
fn the_shortcut_or_table_of_someone_else_is_left_alone() {
    let project = lakehouse();
    let theirs = json!({"adlsGen2": {"subpath": "/theirs"}});
    project.fabric().world().shortcuts.insert("Tables/rows".to_owned(), theirs.clone());
    project.write("onelake/Tables/rows__items/_delta_log/0.json", "");
    project.land("1.jsonl", r#"{"id": 1, "items": [1], "tags": [1]}"#.to_owned() + "\n");
    project.freshet("check").fails(1, &["Tables/rows is a shortcut to another place"]);
    project
        .run()
        .succeeds()
        .prints("another place")
        .prints("NameConflictError")
        .prints("made the shortcut Tables/rows__tags");
    assert_eq!(project.fabric().world().shortcuts["Tables/rows"], theirs);
}

#[test]
fn tables_written_in_place_are_never_unidentified() {
    for (has_schemas, folder) in [(false, "Tables"), (true, "Tables/bronze")] {
        let project = lakehouse();
        project.fabric().world().has_schemas = has_schemas;
        let resource = format!(
            "{ROWS}\nwrite_disposition = 'merge'\nprimary_key = 'id'\naudit_columns = true\non_bad_file = 'skip'"
        );
        aim(&project, &url_of("Tables"), "", &resource);
        project.freshet("check").succeeds();
        project.land("1.jsonl", orders(0..3));
        project.land("bad.jsonl", "{\n");
        project.run_until("uploaded");
        project.remove("state");
        project.run().succeeds();
        project.land("2.jsonl", orders(2..5));
        project.run().succeeds();
        assert_eq!(
            Table::read(&project.path(&format!("onelake/{folder}/rows"))).unwrap().ids(),
            [0, 1, 2, 3, 4]
        );
        assert!(
            project
                .path(&format!("onelake/Files/_freshet/{folder}/_freshet_rejects/_delta_log"))
                .is_dir()
        );
        assert_eq!((shortcuts(&project), refreshes(&project)), (Vec::new(), 1));
        assert_eq!(project.fabric().world().unidentified, [""; 0].map(std::path::PathBuf::from));
    }
    let project = lakehouse();
    aim(&project, &url_of("Tables/dbo"), "", ROWS);
    project.run().fails(2, &["that deep under Tables/"]);
}

fn run_with(project: &Project, variables: &[(&str, &str)]) -> Ran {
    project.freshet_with("run job", variables)
}

#[test]
fn every_kind_of_identity_reaches_storage_and_the_api() {
    let project = lakehouse();
    let url = &project.fabric().url;
    for (file, audience) in [
        ("storage.azure.com", "storage.azure.com"),
        ("api.fabric.microsoft.com", "api.fabric.microsoft.com"),
    ] {
        project.write(file, project.fabric().world().issue(&format!("https://{audience}")) + "\n");
    }
    project.write("assertion", SECRET);
    project.write("bin/az", "#!/bin/sh\nfor last; do :; done; /bin/cat \"${last#https://}\"");
    std::fs::set_permissions(project.path("bin/az"), PermissionsExt::from_mode(0o755)).unwrap();
    let (bin, identity, notebook) =
        (project.path("bin"), format!("{url}/identity"), format!("{url}/notebook"));
    let variables = [
        ("PATH", bin.to_str().unwrap()),
        ("IDENTITY_ENDPOINT", &identity),
        ("IDENTITY_HEADER", SECRET),
        ("AZURE_AUTHORITY_HOST", url),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "app"),
        ("AZURE_FEDERATED_TOKEN_FILE", "assertion"),
        ("AZURE_FABRIC_TOKEN_SERVICE_URL", &notebook),
        ("AZURE_FABRIC_SESSION_TOKEN", SECRET),
        ("AZURE_FABRIC_CLUSTER_IDENTIFIER", "cluster"),
        ("AZURE_FABRIC_WORKLOAD_HOST", "host"),
        ("AZURE_STORAGE_ACCOUNT_KEY", "a stray key"),
    ];
    let kinds = [
        "'managed_identity'",
        "'workload_identity'",
        "'azure_cli'",
        "'fabric_notebook'",
        "'token', token = '${file:storage.azure.com}', api_token = '${file:api.fabric.microsoft.com}'",
        "'token_file', token_file = 'storage.azure.com', api_token_file = 'api.fabric.microsoft.com'",
        "'token_command', command = ['/bin/sh', '-c', 'az $FRESHET_TOKEN_RESOURCE']",
    ];
    for (id, kind) in (0..).zip(kinds) {
        aim(
            &project,
            &url_of("Files/lake"),
            &format!("sql_refresh = 'always'\ncredentials = {{ type = {kind} }}"),
            ROWS,
        );
        project.land(&format!("{id}.jsonl"), records([id]));
        run_with(&project, &variables)
            .succeeds()
            .prints("Loaded 1 row")
            .prints("refreshed the SQL endpoint");
    }
}

#[test]
fn a_missing_or_mistyped_credential_is_an_error_that_shows_no_secret() {
    let project = lakehouse();
    let good = project.fabric().credentials();
    for (keys, status, words) in [
        ("# no credentials".to_owned(), 2, "OneLake needs `credentials`"),
        (
            good.replace("service_principal", "service_principle"),
            2,
            "did you mean `service_principal`",
        ),
        (good.replace("client_id", "clientid"), 2, "did you mean `client_id`"),
        (good.replace("client_id = 'app',", ""), 2, "missing key `client_id`"),
        (good.replace(SECRET, &format!("{SECRET}x")), 1, "AADSTS7000215"),
        (format!("credentials = '{SECRET}'"), 2, "invalid type: string"),
        (
            format!("credentials = {{ type = 'token_command', command = '{SECRET}' }}"),
            2,
            "invalid type: string",
        ),
        (
            format!("credentials = {{ type = 'account_key', account_key = '{SECRET}' }}"),
            2,
            "does not take this type",
        ),
        (format!("credentials = {{ type = 'token', token = '{SECRET}' }}"), 1, "401"),
        (
            "credentials = { type = 'workload_identity' }".to_owned(),
            2,
            "AZURE_FEDERATED_TOKEN_FILE is not set",
        ),
    ] {
        aim(&project, &url_of("Files/lake"), &keys, ROWS);
        for command in ["check", "run job --json"] {
            let ran = project.freshet(command).fails(status, &[words]);
            assert!(!(ran.stdout + &ran.stderr).contains(SECRET));
        }
    }
    project.set_job("job", ROWS);
    project.land("1.jsonl", records([1]));
    project.run().succeeds();
    assert_eq!(project.files_holding(SECRET), ["jobs/job.toml"]);
    assert_eq!(project.files_holding("eyJ0b2tlbg"), [""; 0]);
}

#[test]
fn a_daemon_polls_onelake_and_renews_its_tokens_before_they_end() {
    let project = lakehouse();
    // A token is renewed halfway, so a request on a busy machine has seconds to arrive.
    project.fabric().world().token_seconds = 10;
    project.set_job("job", &project.job_from("in", &format!("trigger.watch = true\n{ROWS}")));
    project.write("freshet.toml", "daemon = { rescan_seconds = 1, settle_seconds = 0 }");
    let daemon = Daemon::start(&project);
    let load = |id| {
        project.put(&format!("in/{id}.jsonl"), records([id]));
        eventually("the file is loaded", || project.ids("rows").contains(&id));
    };
    (0..4).for_each(load);
    eventually("the first token has ended", || project.fabric().world().has_ended_token());
    load(4);
    daemon.stop();
    assert_eq!(project.fabric().world().late_requests, 0);
    assert_eq!(project.ids("rows"), [0, 1, 2, 3, 4]);
}

#[test]
fn the_mounted_lakehouse_becomes_its_url_or_an_error_that_names_one() {
    let project = lakehouse();
    aim(&project, "/lakehouse/default/Files/lake", "", ROWS);
    project.land("1.jsonl", records([1]));
    let home = project.path("");
    let home = [("HOME", home.to_str().unwrap())];
    run_with(&project, &home).fails(
        2,
        &["abfss://WORKSPACE@onelake.dfs.fabric.microsoft.com/NAME.Lakehouse/Files/lake"],
    );
    project.write(
        ".trident-context",
        format!("trident.workspace.id={WORKSPACE}\ntrident.lakehouse.id={LAKEHOUSE}\n"),
    );
    run_with(&project, &home).succeeds();
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn check_warns_of_what_fabric_would_hide_or_cut() {
    let project = lakehouse();
    project.set_job("job", &format!("{ROWS}\nnested_types = 'native'\npartition_by = 'id'"));
    project.freshet("check").succeeds().prints("the shortcut Tables/rows is yet to be made");
    let first = json!({"id": 0, "essay": "é".repeat(4001), "brief": "x".repeat(8000), "list": [1], "n".repeat(129): 1});
    project.land("1.jsonl", format!("{first}\n"));
    project.run().succeeds();
    let ran = project
        .freshet("check")
        .succeeds()
        .prints("`essay`: it has text past 8 KB")
        .prints("`list`: the SQL endpoint hides")
        .prints("no name this long");
    assert!(!ran.stdout.contains("brief"));
    project.fabric().world().outage = Some(("PUT".to_owned(), 403));
    project.freshet("check").fails(1, &["cannot write to the destination", "Contributor"]);
}

#[test]
fn an_outage_is_transient_and_leaves_the_package_for_the_next_run() {
    let project = lakehouse();
    project.land("1.jsonl", records([1]));
    project.run_until("mirrored");
    let log = format!("GET /blob/{WORKSPACE}/{LAKEHOUSE}/Files/lake/bronze/rows/_delta_log");
    project.fabric().world().outage = Some((log, 503));
    std::thread::scope(|scope| {
        let ran = scope.spawn(|| project.freshet("run job --json"));
        eventually("an attempt has failed", || {
            walkdir::WalkDir::new(project.path("state"))
                .into_iter()
                .flatten()
                .any(|entry| entry.file_name() == ".exceptions")
        });
        project.fabric().world().outage = None;
        assert_ne!(ran.join().unwrap().succeeds().json()["retries"], 0);
    });
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn a_merge_reads_only_the_keys_of_files_that_it_leaves() {
    let project = lakehouse();
    project.set_job("job", &format!("{ROWS}\nwrite_disposition = 'merge'\nprimary_key = 'id'"));
    let random = &mut fastrand::Rng::with_seed(1);
    let mut row = |id| {
        format!("{},{}\n", 2 * id, String::from_iter((0..10_000).map(|_| random.alphanumeric())))
    };
    project.land("1.csv", format!("id,noise\n{}", String::from_iter((0..500).map(&mut row))));
    project.run().succeeds();
    project.land("2.csv", "id,noise\n1,a\n997,b\n");
    project.fabric().world().requests.clear();
    project.run().succeeds().prints("2 inserted");
    let bytes: u64 = project.fabric().world().requests.iter().map(|(_, bytes)| bytes).sum();
    assert!(bytes < 500_000, "{bytes} bytes of 5 MB");
}

/// Loads into a real tenant; `docs/fabric.md` has the command.
#[test]
#[ignore = "needs a lakehouse, and `az login`"]
fn a_real_lakehouse_takes_a_merge_shortcuts_and_upkeep() {
    let (project, url) = (Project::with_job(ROWS), std::env::var("FRESHET_LAKEHOUSE").unwrap());
    let name = format!("freshet_test_{}", chrono::Utc::now().timestamp());
    project.write("jobs/job.toml", format!(
        "source = {{ type = 'filesystem', url = 'landing' }}\n[destination]\nurl = '{url}'\ndataset = 'freshet_test'\n\
         credentials.type = 'azure_cli'\n[resources.{name}]\nglob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'"
    ));
    let call = |arguments| {
        Ran::from(project.command(arguments).envs(std::env::vars()).output().unwrap()).succeeds()
    };
    call("check");
    for load in 0..12 {
        project.land(&format!("{load:02}.jsonl"), orders(2 * load..2 * load + 3));
        let report = call("run job --json").json();
        assert_eq!(
            (&report["warnings"], &report["tables"][0]["changes"]["updated"]),
            (&json!([]), &json!(load.min(1)))
        );
    }
    call("maintain").prints("compacted");
}
