//! Seeded random loads give the model's tables, whatever the thread count and chunk size.
//! `FRESHET_SEEDS=5000 cargo test properties` tries more of them.

use fastrand::Rng;
use freshet::{Options, Progress};
use serde_json::{Value, json};

use crate::model::{Model, Rules};
use crate::support::Project;
use crate::support::facts::{self, Stamps};
use crate::support::store::Kind;

const KEYS: [&str; 6] = ["a", "b", "userId", "full name", "value", "größe"];

pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FRESHET_SEEDS").map_or(24, |count| count.parse().unwrap())
}

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn scalar(random: &mut Rng, kind: usize) -> Value {
    match kind {
        0 | 1 => json!(random.i64(-2..40)),
        2 => json!(random.i64(-8..80) as f64 / 4.0),
        3 => json!(random.bool()),
        4 => json!(pick(
            random,
            &["oar", "a \"b\",\nc", "é\\", "007", "12", "2.5", "yes", "TRUE", "0"]
        )),
        5 => json!(pick(random, &["2025-03-09T08:15:00Z", "2025-03-09T08:15:00.25+02:00"])),
        6 => json!("2024-02-29"),
        7 => json!(random.i64(1 << 60..1 << 61)),
        _ => Value::Null,
    }
}

/// Most values under a key are of one kind, so that the odd one may come late.
fn usual_or_odd(random: &mut Rng, usual: usize, oddness: f64) -> Value {
    let kind = if random.f64() < oddness { random.usize(..9) } else { usual % 7 };
    scalar(random, kind)
}

fn tree(random: &mut Rng, depth: usize, usual: usize, oddness: f64) -> Value {
    match if depth == 0 { 0 } else { random.usize(..4 * depth * depth + 2) } {
        0 => {
            let keys: Vec<_> =
                KEYS.iter().enumerate().filter(|_| random.usize(..depth + 2) == 0).collect();
            keys.into_iter()
                .map(|(at, key)| (*key, tree(random, depth + 1, usual + at, oddness)))
                .collect()
        }
        1 if depth < 3 && usual.is_multiple_of(3) => {
            (0..random.usize(..4)).map(|_| tree(random, depth + 1, usual, oddness)).collect()
        }
        _ => usual_or_odd(random, usual, oddness),
    }
}

/// Runs the job in this process, with threads and chunks far finer than a user's.
pub fn run_finely(project: &Project, random: &mut Rng) {
    if project.shards.is_some() {
        return drop(project.run().succeeds());
    }
    let mut options = Options::default();
    options.tuning.threads = random.usize(1..5);
    options.tuning.chunk_bytes = pick(random, &[1, 50, 400, 1 << 20]);
    options.tuning.bytes_per_thread = 1;
    options.tuning.spill_bytes = pick(random, &[0, 4096, 1 << 20]);
    let project = freshet::Project::open(&project.path(""), None).unwrap();
    let report =
        freshet::run(&project.job("job").unwrap(), &project.state, &options, &Progress::default());
    assert!(report.error.is_none(), "{:?}", report.error);
}

pub fn assert_agrees(project: &Project, model: &Model, stamps: &mut Stamps, seed: u64) {
    let mut found = facts::of_tables(&project.tables(), stamps);
    found.retain(|fact| !(fact.starts_with("column") && fact.contains("._")));
    if let Some(difference) = facts::difference(model.facts(), found) {
        panic!("seed {seed}, step {}: {difference}", stamps.step);
    }
}

#[test]
fn json_gives_the_tables_of_the_model() {
    json_on(Kind::Local);
}

pub fn json_on(kind: Kind) {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let modes = ["evolve", "evolve", "evolve", "discard_row", "discard_value"];
        let rules = Rules {
            nesting: pick(random, &[0, 1, 2, 99, 99]),
            columns: pick(random, &modes),
            data_type: pick(random, &modes),
        };
        let Rules { nesting, columns, data_type } = rules;
        let project = Project::with_resource_on(
            kind,
            &format!(
                "glob = '*'\nmax_table_nesting = {nesting}\nschema_contract = {{ columns = '{columns}', data_type = '{data_type}' }}"
            ),
        );
        let (mut model, mut stamps) = (Model::default(), Stamps::default());
        for step in 1..=2 {
            let (mut input, oddness) = (Vec::new(), pick(random, &[0.02, 0.3]));
            for file in 0..random.usize(1..4) {
                let records: Vec<Value> =
                    (0..random.usize(..25)).map(|_| tree(random, 0, 0, oddness)).collect();
                let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
                match random.usize(..3) {
                    0 => project
                        .land(&format!("{step}-{file}.json"), format!("{:#}", json!(records))),
                    _ => project.land(&format!("{step}-{file}.jsonl"), lines),
                }
                input.extend(records);
            }
            run_finely(&project, random);
            let records = model.load_json(&input, &rules, step);
            model.records.extend(records);
            stamps.step = step;
            assert_agrees(&project, &model, &mut stamps, seed);
        }
    }
}

#[test]
fn csv_gives_the_tables_of_the_model() {
    csv_on(Kind::Local);
}

pub fn csv_on(kind: Kind) {
    let names = ["id", "a", "b", "c", "d", "e", "f"];
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let (project, mut model) =
            (Project::with_resource_on(kind, "glob = '*'"), Model::default());
        for step in 1..=2 {
            let oddness = pick(random, &[0.01, 0.2]);
            let mut cell = |at| match usual_or_odd(random, at, if at == 0 { 0.0 } else { oddness })
            {
                Value::Null => None,
                value => Some(value.as_str().map_or(value.to_string(), str::to_owned)),
            };
            let rows: Vec<Vec<_>> =
                (0..60).map(|_| (0..names.len()).map(&mut cell).collect()).collect();
            let (separator, line_end) =
                (pick(random, &[",", ";", "\t"]), pick(random, &["\n", "\r\n"]));
            let quoted = |cell: &Option<String>| match cell {
                Some(cell) if cell.contains('"') => format!("\"{}\"", cell.replace('"', "\"\"")),
                _ => cell.clone().unwrap_or_default(),
            };
            let lines = rows
                .iter()
                .map(|row| row.iter().map(quoted).collect::<Vec<_>>().join(separator) + line_end);
            for (file, lines) in Vec::from_iter(lines).chunks(20).enumerate() {
                project.land(
                    &format!("{step}-{file}.csv"),
                    names.join(separator) + line_end + &lines.concat(),
                );
            }
            run_finely(&project, random);
            let records = model.load_csv(&names, &rows);
            model.records.extend(records);
            assert_agrees(&project, &model, &mut Stamps::default(), seed);
        }
    }
}

/// A `line_column` makes a run take each row by itself.
#[test]
fn csv_in_blocks_of_rows_gives_what_it_gives_row_by_row() {
    let columns: [&[&str]; 7] = [
        &["7", "-12", "123456789012", "9007199254740993", "1e3", "007", " 5", "\"8\"", "n/a"],
        &["0.5", "12", "-3.25", "1.200", "\"1,200.5\"", ".5", "1e400", "(5.00)", "n/a"],
        &[
            "oar",
            "\"a \"\"b\"\",\nc\"",
            "a text that is longer than thirty-two bytes",
            "é",
            "\"\"",
            " ",
        ],
        &["2026-01-31T08:15:00Z", "2026-02-01 08:15", "31.01.2026 08:15", "2026-01-31", "soon"],
        &["true", "FALSE", "True", "yes", "0", "trux", "falsE"],
        &["1.25", "3", "-0.10", "1.200", "1.005", "1e2", "123456789012", "$5"],
        &["", "", "", "late"],
    ];
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let (oddness, end) = (pick(random, &[0.0005, 0.01]), pick(random, &["\n", "\r\n"]));
        let mut text = format!("id,a,b,c,d,e,f,g{end}");
        for id in 0..1500 {
            let cell = |cells: &[&'static str]| match random.f64() {
                chance if chance < oddness => pick(random, cells),
                chance if chance < 0.1 => "",
                _ => pick(random, &cells[..3]),
            };
            text += &format!("{id},{}{end}", columns.map(cell).join(","));
            if random.f64() < oddness {
                text += &format!("{}{end}", pick(random, &["", ",,,,,,,", "id,a,b,c,d,e,f,g"]));
            }
        }
        let keys = pick(
            random,
            &["", "null_values = ['n/a']", "write_disposition = 'merge'\nprimary_key = 'id'"],
        );
        let [in_blocks, by_rows] = ["", "line_column = 'line'"].map(|line| {
            let hint = "columns.f = { data_type = 'decimal', precision = 9, scale = 2 }";
            let project = Project::with_resource(&format!("glob = '*'\n{hint}\n{keys}\n{line}"));
            project.land("a.csv", &text);
            project.run().succeeds();
            let mut rows = project.table("rows").values();
            for row in rows.as_array_mut().unwrap() {
                row.as_object_mut().unwrap().remove("line");
            }
            rows
        });
        assert_eq!(in_blocks.as_array().unwrap().len(), 1500);
        assert!(in_blocks == by_rows, "seed {seed}");
    }
}

/// Text that spells a number fits either type, but a double cannot hold every such number.
#[test]
fn a_late_fraction_gives_the_table_that_an_early_one_does() {
    let oddities = [
        json!(7),
        json!("8"),
        json!("9007199254740993"),
        json!("2.5"),
        json!(1i64 << 60),
        json!(-0.0),
    ];
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let mut amounts = Vec::from_iter((0..60).map(|at| json!(at)));
        amounts[random.usize(1..60)] = pick(random, &oddities);
        amounts[random.usize(20..60)] = json!(0.5);
        let record = |(at, amount)| json!({"id": at % 50, "n": amount, "items": [{"n": amount}], "tag": {"n": 1}});
        let lines = String::from_iter((0..).zip(&amounts).map(|own| format!("{}\n", record(own))));
        let keys = pick(random, &["", "nested_types = 'native'"]);
        let [fine, whole] = [(); 2].map(|()| {
            let merge = "write_disposition = 'merge'\nprimary_key = 'id'";
            let project = Project::with_resource(&format!("glob = '*'\n{merge}\n{keys}"));
            project.land("a.jsonl", &lines);
            project
        });
        run_finely(&fine, random);
        whole.run().succeeds();
        let [fine, whole] =
            [fine, whole].map(|own| facts::of_tables(&own.tables(), &mut Stamps::default()));
        assert_eq!(facts::difference(whole, fine), None, "seed {seed}");
    }
}

#[test]
fn native_types_do_not_depend_on_threads_or_chunks() {
    native_types_on(Kind::Local);
}

pub fn native_types_on(kind: Kind) {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let keys = format!(
            "glob = '*'\nnested_types = 'native'\nschema_contract.data_type = '{}'",
            pick(random, &["evolve", "evolve", "discard_row"])
        );
        let (fine, whole) = (Project::with_resource_on(kind, &keys), Project::with_resource(&keys));
        let (mut stamps, mut whole_stamps) = (Stamps::default(), Stamps::default());
        for step in 1..=2 {
            let oddness = pick(random, &[0.02, 0.3]);
            let lines: String =
                (0..60).map(|_| format!("{}\n", tree(random, 0, 0, oddness))).collect();
            [&fine, &whole]
                .iter()
                .for_each(|project| project.land(&format!("{step}.jsonl"), &lines));
            run_finely(&fine, random);
            whole.run().succeeds();
            (stamps.step, whole_stamps.step) = (step, step);
            let expected = facts::of_tables(&whole.tables(), &mut whole_stamps);
            let difference =
                facts::difference(expected, facts::of_tables(&fine.tables(), &mut stamps));
            assert!(difference.is_none(), "seed {seed}, step {step}: {}", difference.unwrap());
        }
    }
}
