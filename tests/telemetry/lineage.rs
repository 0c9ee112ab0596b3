//! OpenLineage events, `freshet lineage` and the `lineage` source.

use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::receiver::Receiver;
use crate::support::{Project, eventually, records};

const PATH: &str = "/api/v1/lineage";

fn kinds(endpoint: &Receiver) -> Vec<Value> {
    endpoint.json(PATH).iter().map(|event| event["eventType"].clone()).collect()
}

#[test]
fn an_event_leads_each_column_back_to_its_path_in_the_source() {
    let (project, endpoint) =
        (Project::with_resource("glob = 'in/*'\nrename = { userId = 'buyer' }"), Receiver::start());
    project.land(
        "in/a.jsonl",
        r#"{"userId": 1, "Ship To": {"zip": 2}, "lineItems": [{"tags": ["x"]}]} "#.to_owned()
            + "\n",
    );
    project.land("in/b.csv", "Ship To__zip\nunknown\n");
    let parent = "scheduler://host/dag.task/01900000-0000-7000-8000-000000000000";
    project
        .freshet_with(
            "run job",
            &[("OPENLINEAGE_URL", &endpoint.url), ("OPENLINEAGE_PARENT_ID", parent)],
        )
        .succeeds();

    let [start, end] = &endpoint.json(PATH)[..] else { panic!("{:?}", kinds(&endpoint)) };
    assert_eq!(
        (&start["run"]["runId"], &start["inputs"][0]["name"]),
        (&end["run"]["runId"], &end["inputs"][0]["name"])
    );
    assert_eq!(
        end["run"]["facets"]["parent"]["job"],
        json!({"namespace": "scheduler://host", "name": "dag.task"})
    );
    assert_eq!(
        end["inputs"][0]["name"],
        project.path("landing/in").canonicalize().unwrap().to_str().unwrap()
    );
    assert_eq!(end["inputs"][0]["inputFacets"]["inputStatistics"]["rowCount"], 2);
    let paths = |table: usize, column: &str| {
        let fields =
            &end["outputs"][table]["facets"]["columnLineage"]["fields"][column]["inputFields"];
        Value::from_iter(
            fields.as_array().into_iter().flatten().map(|field| field["field"].clone()),
        )
    };
    assert_eq!(paths(0, "buyer"), json!(["userId"]));
    assert_eq!(paths(0, "ship_to__zip__v_text"), json!(["Ship To.zip", "Ship To__zip"]));
    assert_eq!(
        (paths(2, "value"), paths(2, "_dlt_id")),
        (json!(["lineItems[].tags[]"]), json!([]))
    );
}

#[test]
fn events_wait_for_their_endpoint_and_keep_their_order() {
    let (project, endpoint) =
        (Project::with_resource("glob = '*'\n[trigger]\nwatch = true"), Receiver::start());
    let variables = [("OPENLINEAGE_URL", &*endpoint.url)];
    endpoint.answer_with(503);
    project.land("a.jsonl", records([1]));
    project.freshet_with("run job", &variables).succeeds();
    project.land("b.jsonl", "{\n");
    project.freshet_with("run job", &variables).fails(1, &[]);
    project.land("b.jsonl", records([2]));
    project
        .freshet_with("run job", &[variables[0], ("FRESHET_FAILPOINT", "mirrored")])
        .fails(137, &[]);

    let daemon = Daemon::with(&project, &variables);
    daemon.await_log("finished package 2");
    endpoint.answer_with(201);
    eventually("all are sent", || kinds(&endpoint).len() >= 8);
    assert_eq!(
        kinds(&endpoint),
        ["START", "COMPLETE", "START", "FAIL", "START", "FAIL", "START", "COMPLETE"]
    );
    assert_eq!(
        endpoint.json(PATH)[7]["outputs"][0]["facets"]["columnLineage"]["fields"]["id"]["inputFields"]
            [0]["field"],
        "id"
    );
    project.freshet("status job").succeeds().prints("Crashed");
}

#[test]
fn trouble_with_the_endpoint_is_told_once_with_its_cause() {
    let (project, endpoint) = (Project::with_resource("glob = '*'"), Receiver::start());
    let variables = [("OPENLINEAGE_URL", &*endpoint.url)];
    endpoint.answer_with(400);
    let refused = project.freshet_with("run job", &variables).warns(&["are dropped", "400"]);
    assert_eq!(refused.stderr.matches("warning").count(), 1);
    endpoint.answer_with(401);
    project.freshet_with("run job", &variables).warns(&["wait for a later run", "401"]);
    project.freshet_with("lineage --send", &variables).fails(1, &["401"]);
    let daemon = Daemon::with(&project, &variables);
    daemon.await_log("401");
    daemon.stop();
    endpoint.answer_with(200);
    project.freshet_with("lineage --send", &variables).succeeds();
    assert_eq!(kinds(&endpoint), ["START", "COMPLETE"]);
}

#[test]
fn a_killed_run_and_an_abort_keep_their_commits_on_record() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", "{\"id\": 1, \"tags\": [1]}\n");
    project.run_until("child_committed");
    let daemon = Daemon::start(&project);
    daemon.post("job", "run");
    let runs = daemon.await_runs("job", 2);
    let outcome = |run: &Value| json!([run["status"], run["tables"][0]["name"]]);
    assert_eq!(
        [outcome(&runs[0]), outcome(&runs[1])],
        [json!(["crashed", "rows__tags"]), json!(["loaded", "rows"])]
    );
    eventually("it is counted", || {
        daemon.text("GET /metrics", "").1.contains(r#"status="crashed"} 1"#)
    });
    project.freshet("packages abort job 1").succeeds();
    let abort = &daemon.runs("job")[2];
    assert_eq!((&abort["status"], &abort["undone"][0]["package"]), (&json!("undone"), &json!(1)));
    let tables = daemon.get("/api/tables");
    assert_eq!([&tables[0]["version"], &tables[1]["version"]], [1, 1]);
}

#[test]
fn a_table_that_is_loaded_anew_forgets_its_old_inputs() {
    let project = Project::with_resource("glob = 'old/*'");
    project.land("old/a.jsonl", records([1]));
    project.run().succeeds();
    project.land("new/a.jsonl", records([2]));
    project.set_job("job", "resources.rows.glob = 'new/*'");
    project.freshet("run job --full-refresh").succeeds();
    assert!(!project.freshet("lineage rows").succeeds().prints("/new").stdout.contains("/old"));
}

#[test]
fn a_chained_run_that_is_made_up_for_names_its_parent() {
    let project = chain();
    Daemon::start(&project).stop();
    project.run().succeeds();
    let daemon = Daemon::start(&project);
    assert_eq!(daemon.await_runs("next", 1)[0]["parent"]["job"], "job");
}

fn chain() -> Project {
    let project = Project::with_resource("glob = '*'");
    project.set_job("next", "trigger.after = 'job'\nresources.copy = { glob = '*.parquet', exclude = ['_dlt_id', '_dlt_load_id'] }\n[source]\ntype = 'filesystem'\nurl = 'lake/bronze/rows'\n[destination]\nurl = 'lake'\ndataset = 'silver'");
    project.land("a.jsonl", records([1, 2]));
    project
}

#[test]
fn lineage_goes_through_jobs_in_both_directions() {
    let project = chain();
    let daemon = Daemon::start(&project);
    daemon.post("job", "run");
    assert_eq!(
        daemon.await_runs("next", 1)[0]["parent"]["run_id"],
        daemon.runs("job")[0]["run_id"]
    );
    let root = project.path("").canonicalize().unwrap();
    let lineage = |table| {
        project
            .freshet(&format!("lineage {table}"))
            .succeeds()
            .stdout
            .replace(root.to_str().unwrap(), "")
    };
    assert_eq!(
        lineage("bronze.rows"),
        "/lake/bronze/rows\n  ← /landing (job job)\n  → /lake/silver/copy (job next)\n"
    );
    assert_eq!(
        lineage("copy"),
        "/lake/silver/copy\n  ← /lake/bronze/rows (job next)\n    ← /landing (job job)\n"
    );
    project.freshet("lineage row").fails(2, &["bronze.rows, silver.copy"]);
}

#[test]
fn runs_load_into_tables_once_each_even_after_the_state_is_lost() {
    let project = chain();
    project.set_job(
        "meta",
        "[source]\ntype = 'lineage'\n[destination]\nurl = 'lake'\ndataset = 'bronze'",
    );
    project.run().succeeds();
    project.freshet("run meta").succeeds();
    project.freshet("run meta").succeeds();
    project.remove("state");
    project.land("b.jsonl", "{\"id\": 3, \"New Key\": true}\n");
    project.run().succeeds();
    project.freshet("run meta").succeeds();
    let of_job = |table, column: &str| {
        let mut rows =
            Vec::from_iter(project.table(table).rows.into_iter().filter(|row| row["job"] == "job"));
        rows.sort_by_key(|row| row["recorded_at"].to_string());
        Value::from_iter(rows.iter().flat_map(|row| row.get(column).cloned()))
    };
    assert_eq!(of_job("runs", "status"), json!(["loaded", "loaded"]));
    assert_eq!(
        [of_job("inputs", "rows"), of_job("outputs", "version")],
        [json!([2, 1]), json!([0, 1])]
    );
    assert_eq!(of_job("schema_changes", "source_path"), json!(["id", "New Key"]));
}

#[test]
fn only_a_delta_table_is_said_to_be_one() {
    for (kind, layer) in [("delta", json!("delta")), ("filesystem", Value::Null)] {
        let (project, endpoint) = (Project::empty(), Receiver::start());
        let destination =
            format!("destination = {{ type = '{kind}', url = 'lake', dataset = 'a' }}");
        project.set_job("job", &format!("{destination}\nresources.rows.glob = '*'\n[source]\ntype = 'filesystem'\nurl = 'landing'"));
        project.land("a.jsonl", records([1]));
        project.freshet_with("run job", &[("OPENLINEAGE_URL", &endpoint.url)]).succeeds();
        let facets = &endpoint.json(PATH)[1]["outputs"][0]["facets"];
        assert!(facets["schema"].is_object());
        assert_eq!(facets["storage"]["storageLayer"], layer);
    }
}
