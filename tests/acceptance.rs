//! Runs the black-box cases of `tests/cases`, whose README gives their format.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::support::facts::{self, Stamps};
use crate::support::store::{Kind, Store};
use crate::support::{Project, parquet, tables};

#[derive(Deserialize)]
struct Case {
    job: String,
    step: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    job: Option<String>,
    remove: Vec<String>,
    files: BTreeMap<String, String>,
    fails: Option<Vec<String>>,
    columns: Option<BTreeMap<String, Vec<String>>>,
    rows: Option<String>,
}

fn run_case(path: &Path, kind: Kind) -> Result<(), String> {
    let mut case: Case = toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let project = Project::on(kind);
    let is_warehouse = matches!(project.store, Store::Warehouse(_));
    if is_warehouse && case.job.contains("[destination]") {
        let mut job: toml::Table = case.job.parse().unwrap();
        let keys = format!("dataset = 'bronze'\n{}", project.store.keys(""));
        job["destination"] = keys.parse::<toml::Table>().unwrap().into();
        case.job = job.to_string();
    }
    project.set_job("job", &case.job);
    let job: toml::Table =
        std::fs::read_to_string(project.path("jobs/job.toml")).unwrap().parse().unwrap();
    let key = |table: &str, key: &str| job[table][key].as_str().unwrap();
    let landing = key("source", "url");
    let tables = || match case.job.contains("[source]") && !is_warehouse {
        true => tables::read_all(
            &project.path(key("destination", "url")).join(key("destination", "dataset")),
        ),
        false => project.tables(),
    };
    let (mut columns, mut rows, mut stamps) = (BTreeMap::new(), String::new(), Stamps::default());
    for step in case.step {
        stamps.step += 1;
        step.job.inspect(|job| project.set_job("job", job));
        step.remove.iter().for_each(|name| project.remove(&format!("{landing}/{name}")));
        for (name, content) in &step.files {
            let name = &format!("../{landing}/{name}");
            match name.ends_with(".parquet") {
                true => project.land(name, parquet::from_lines(content)),
                false => project.land(name, content),
            }
        }
        let ran = project.run();
        let is_as_expected = match &step.fails {
            Some(words) => {
                matches!(ran.status, Some(1 | 2))
                    && words.iter().all(|word| ran.stderr.contains(word))
            }
            None => ran.status == Some(0),
        };
        if !is_as_expected {
            return Err(format!("step {}: status {:?}: {}", stamps.step, ran.status, ran.stderr));
        }
        (columns, rows) = (step.columns.unwrap_or(columns), step.rows.unwrap_or(rows));
        let found = facts::of_tables(&tables(), &mut stamps);
        if let Some(difference) = facts::difference(expected(&columns, &rows), found) {
            return Err(format!("step {}: {difference}", stamps.step));
        }
    }
    Ok(())
}

fn expected(columns: &BTreeMap<String, Vec<String>>, rows: &str) -> Vec<String> {
    let columns =
        columns.iter().flat_map(|(table, own)| own.iter().map(|one| facts::column(table, one)));
    let mut expected: Vec<String> = columns.collect();
    for line in rows.split('\n').filter(|line| !line.is_empty()) {
        let (label, values) = line.trim_start().split_once(' ').unwrap();
        let depth = (line.len() - line.trim_start().len()) / 2;
        let line = facts::line(depth, label, values.parse().unwrap());
        if depth == 0 { expected.push(line) } else { *expected.last_mut().unwrap() += &line }
    }
    expected
}

pub fn run_group(group: &str, kind: Kind) {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(group);
    let cases: Vec<_> = cases.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let failure =
        |path: &Path| Some(format!("{}: {}\n", path.display(), run_case(path, kind).err()?));
    let failures: String = cases.iter().filter_map(|path| failure(path)).collect();
    assert!(!cases.is_empty() && failures.is_empty(), "{failures}");
}

#[test]
fn normalize() {
    run_group("normalize", Kind::Local);
}

#[test]
fn evolve() {
    run_group("evolve", Kind::Local);
}

#[test]
fn native() {
    run_group("native", Kind::Local);
}

#[test]
fn write() {
    run_group("write", Kind::Local);
}
