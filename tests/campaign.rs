//! Kills runs at random moments, and checks the tables against a ledger of every row offered.
//! `FRESHET_KILLS=1000 cargo test campaign -- --nocapture` is the full size.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::facts::{self, Stamps};
use crate::support::store::Kind;

const WAYS: [&str; 4] = [
    "write_disposition = 'append'",
    "write_disposition = 'merge'\nprimary_key = 'id'\naudit_columns = true",
    "write_disposition = 'scd2'\nmerge_key = 'id'\nprimary_key = 'id'",
    "write_disposition = 'replace'",
];
/// Each stage is named after the step before it.
const STAGES: [&str; 9] = [
    "started",
    "staged",
    "uploaded",
    "sealed",
    "mirrored",
    "planned",
    "child_committed",
    "root_committed",
    "loaded",
];

/// Gives the stage in which the kill fell, unless the run ended first.
fn run_and_kill(project: &Project, random: &mut Rng) -> Option<String> {
    let mut command = project.command("run job");
    let mut run = command
        .env("FRESHET_FAILPOINT", "trace")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut steps = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    let aim = STAGES[random.usize(..STAGES.len())];
    let reached =
        if aim == "started" { Some(aim.to_owned()) } else { steps.find(|step| step == aim) };
    std::thread::sleep(Duration::from_micros(
        random.u64(..if aim == "started" { 40_000 } else { 5_000 }),
    ));
    run.kill().unwrap();
    let status = run.wait().unwrap();
    let last = steps.last().or(reached);
    assert!(status.success() || status.signal().is_some(), "{last:?}");
    last.filter(|_| !status.success())
}

/// Every record names the batch that offered it, in its own row and in each child row.
fn batch(number: i64, random: &mut Rng) -> Vec<Value> {
    let ids = (0..12).filter(|&id| id == 0 || random.bool());
    ids.map(|id| json!({"id": id, "batch": number, "a": [{"batch": number}, {"batch": number}], "b": [{"batch": number}]})).collect()
}

fn assert_matches_ledger(project: &Project, way: &str, offered: &[Vec<Value>]) {
    let key = |id: &Value, batch: &Value| (id.as_i64().unwrap(), batch.as_i64().unwrap());
    let all: Vec<_> =
        offered.iter().flatten().map(|record| key(&record["id"], &record["batch"])).collect();
    let mut expected = match way {
        _ if way.contains("append") => all.clone(),
        _ if way.contains("replace") => all[all.len() - offered.last().unwrap().len()..].to_vec(),
        _ => BTreeMap::from_iter(all.clone()).into_iter().collect(),
    };
    let (root, tables) = (project.table("rows"), project.tables());
    let open = root.rows.iter().filter(|row| !row.contains_key("_dlt_valid_to"));
    let mut found: Vec<_> = open.map(|row| key(&row["id"], &row["batch"])).collect();
    expected.sort();
    found.sort();
    assert_eq!(found, expected, "{way}");
    let versions: std::collections::BTreeSet<_> =
        root.rows.iter().map(|row| key(&row["id"], &row["batch"])).collect();
    assert!(
        versions.len() == root.rows.len() && versions.iter().all(|version| all.contains(version)),
        "{way}"
    );
    for row in &root.rows {
        let children = tables
            .iter()
            .flat_map(|table| &table.rows)
            .filter(|child| child.get("_dlt_parent_id") == Some(&row["_dlt_id"]));
        assert_eq!(
            children.map(|child| &child["batch"]).collect::<Vec<_>>(),
            [&row["batch"]; 3],
            "{way}"
        );
    }
    // This finds orphans and repeated ids.
    facts::of_tables(&tables, &mut Stamps::ignored());
}

#[test]
fn kills_at_random_moments_lose_nothing_and_double_nothing() {
    let kills = std::env::var("FRESHET_KILLS").map_or(80, |count| count.parse().unwrap());
    run(Kind::Local, kills / 10, 10);
}

pub fn run(kind: Kind, projects: usize, kills_in_each: usize) {
    let kills = projects * kills_in_each;
    let (random, mut by_stage, mut wipes) =
        (&mut Rng::with_seed(1), BTreeMap::<String, usize>::new(), 0);
    for way in WAYS.iter().cycle().take(projects) {
        let (project, mut offered, mut killed) = (Project::on(kind), Vec::new(), 0);
        project.set_job("job", &format!("[resources.rows]\nglob = '*'\n{way}"));
        while killed < kills_in_each {
            let records = batch(offered.len() as i64, random);
            let name = if way.contains("replace") { 0 } else { offered.len() };
            project.land(
                &format!("{name:03}.jsonl"),
                records.iter().map(|record| format!("{record}\n")).collect::<String>(),
            );
            offered.push(records);
            let Some(stage) = run_and_kill(&project, random) else { continue };
            *by_stage.entry(stage).or_default() += 1;
            killed += 1;
            // Reading a table checks that its log and every file that it names are whole.
            project.tables();
            if random.u8(..5) == 0 && project.path("state").exists() {
                project.remove("state");
                wipes += 1;
            }
            if random.bool() || killed == kills_in_each {
                project.run().succeeds();
                assert_matches_ledger(&project, way, &offered);
            }
        }
    }
    println!("{kills} kills, {wipes} with the state wiped, by stage: {by_stage:?}");
    assert!(kills < 1000 || STAGES.iter().all(|stage| by_stage[*stage] >= 50));
}
