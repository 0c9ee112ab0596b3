//! Every way to write, as plainly as `docs/writing.md` words it, against seeded random loads.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::model::{Model, Record, Rules};
use crate::properties::{assert_agrees, pick, run_finely, seeds};
use crate::support::Project;
use crate::support::facts::Stamps;
use crate::support::store::Kind;

#[derive(Debug, Default)]
struct Job {
    disposition: &'static str,
    primary_key: Vec<&'static str>,
    merge_key: bool,
    range: bool,
    dedup_sort: Option<&'static str>,
    hard_delete: bool,
    soft_delete: bool,
    audit: bool,
    compare_exclude: bool,
    update_exclude: bool,
    incremental: bool,
}

impl Job {
    fn random(random: &mut Rng) -> Self {
        let disposition = pick(
            random,
            &["append", "replace", "merge", "merge", "merge", "merge", "scd2", "scd2"],
        );
        let (is_merge, is_keyed) =
            (disposition == "merge", ["merge", "scd2"].contains(&disposition));
        let primary_key = if is_keyed {
            pick(random, &[vec!["id"], vec!["id"], vec!["id", "day"], vec![]])
        } else {
            vec![]
        };
        let has_key = !primary_key.is_empty();
        let merge_key = is_keyed && (is_merge && !has_key || random.u8(..4) == 0);
        let (hard_delete, range) =
            (is_keyed && random.bool(), disposition == "replace" && random.u8(..4) > 0);
        let may_skip = disposition == "append" || is_keyed && is_merge != merge_key;
        Self {
            disposition,
            primary_key,
            merge_key,
            range,
            dedup_sort: pick(random, &[None, Some("asc"), Some("desc")]).filter(|_| has_key),
            hard_delete,
            soft_delete: is_merge && hard_delete && random.bool(),
            audit: random.bool(),
            compare_exclude: has_key && random.u8(..3) == 0,
            update_exclude: has_key && random.u8(..3) == 0,
            incremental: may_skip && random.u8(..4) == 0,
        }
    }

    fn keys(&self, random: &mut Rng, is_delta: bool) -> String {
        let keys = [
            (
                true,
                format!(
                    "glob = '*'\nwrite_disposition = '{}'\nprimary_key = {:?}",
                    self.disposition, self.primary_key
                ),
            ),
            (self.merge_key, "merge_key = 'day'".into()),
            (self.range, "range = 'day'".into()),
            (
                self.dedup_sort.is_some(),
                format!("dedup_sort = 'rank {}'", self.dedup_sort.unwrap_or("")),
            ),
            (self.hard_delete, "hard_delete = 'gone'".into()),
            (self.soft_delete, "soft_delete = true".into()),
            (self.audit, "audit_columns = true".into()),
            (self.compare_exclude, "compare_exclude = 'rank'".into()),
            (self.update_exclude, "update_exclude = 'note'".into()),
            (self.incremental, "incremental.cursor_path = 'seq'".into()),
            (random.u8(..4) == 0 && is_delta, "partition_by = 'day'".into()),
            (random.bool() && is_delta, "deletion_vectors = true".into()),
        ];
        keys.into_iter().filter(|key| key.0).map(|key| key.1 + "\n").collect()
    }

    fn valid(&self, end: &str) -> String {
        format!("{}_valid_{end}", if self.audit { "_" } else { "_dlt" })
    }

    fn same_key(&self, a: &Record, b: &Record) -> bool {
        !self.primary_key.is_empty()
            && self.primary_key.iter().all(|key| a.values[*key] == b.values[*key])
    }

    /// What decides whether two records are the same.
    fn content(&self, record: &Record) -> String {
        let mut record = record.clone();
        let is_excluded = |name: &str| {
            name == "rank" && self.compare_exclude || name == "note" && self.update_exclude
        };
        record.values.retain(|name, _| {
            name == "__deleted_at" || !name.starts_with('_') && !is_excluded(name)
        });
        record.describe(0)
    }

    fn winners(&self, records: Vec<Record>) -> Vec<Record> {
        let sign = match self.dedup_sort {
            Some("asc") => -1,
            order => i64::from(order.is_some()),
        };
        let rank = |at: usize| {
            (
                records[at]
                    .values
                    .get("rank")
                    .and_then(Value::as_i64)
                    .filter(|_| sign != 0)
                    .map(|rank| rank * sign),
                at,
            )
        };
        let wins = |&at: &usize| {
            (0..records.len()).all(|other| {
                !self.same_key(&records[at], &records[other]) || rank(other) <= rank(at)
            })
        };
        (0..records.len()).filter(wins).map(|at| records[at].clone()).collect()
    }

    fn write(&self, stored: &mut Vec<Record>, records: Vec<Record>, step: usize) {
        let (is_scd2, records) = (self.disposition == "scd2", self.winners(records));
        let stamp = |record: &mut Record, name: &str, is_due: bool| {
            record.values.extend(is_due.then(|| (name.to_owned(), json!(format!("step {step}")))));
        };
        let day = |record: &Record| record.values["day"].as_i64();
        let (first, last) =
            (records.iter().filter_map(day).min(), records.iter().filter_map(day).max());
        let is_marked =
            |record: &Record| self.hard_delete && record.values.get("gone") == Some(&json!(true));
        let in_scope = |old: &Record| match self.disposition {
            _ if self.merge_key && records.iter().any(|new| day(new) == day(old)) => true,
            "merge" => records.iter().any(|new| self.same_key(new, old)),
            "replace" => !self.range || (first..=last).contains(&day(old)),
            _ => is_scd2 && !self.merge_key,
        };
        let end = if is_scd2 { self.valid("to") } else { "__deleted_at".to_owned() };
        let mut waiting: Vec<Record> = Vec::new();
        for new in records.iter().filter(|new| !is_marked(new)) {
            waiting.retain(|earlier| !is_scd2 || self.content(earlier) != self.content(new));
            waiting.push(new.clone());
        }
        stored.retain_mut(|old| {
            let is_open = !old.values.contains_key(&end);
            let matches = |new: &Record| {
                if is_scd2 {
                    is_open && self.content(new) == self.content(old)
                } else {
                    self.same_key(new, old)
                }
            };
            if let Some(mut new) = waiting.iter().position(matches).map(|at| waiting.remove(at)) {
                if !(is_scd2 || self.audit || self.compare_exclude)
                    || self.content(&new) != self.content(old)
                {
                    for kept in [
                        "__created_at",
                        "__valid_from",
                        if self.update_exclude { "note" } else { "" },
                    ] {
                        new.values.remove(kept);
                        new.values.extend(old.values.remove_entry(kept));
                    }
                    stamp(&mut new, "__modified_at", self.audit);
                    *old = new;
                }
            } else if in_scope(old) && is_open {
                stamp(old, &end, true);
                stamp(old, "__modified_at", self.audit);
                return is_scd2 || self.soft_delete;
            }
            true
        });
        for mut new in waiting {
            stamp(&mut new, "__created_at", self.audit);
            stamp(&mut new, "__modified_at", self.audit);
            stamp(&mut new, &self.valid("from"), self.audit || is_scd2);
            stored.push(new);
        }
    }
}

/// Values are few, so that records often return unchanged.
fn record(random: &mut Rng, has_children: bool, step: usize) -> Value {
    let id = random.i64(..).rem_euclid(30);
    let mut odd = |count: i64| if random.u8(..6) == 0 { random.i64(0..count) } else { id % count };
    let mut record = json!({"id": id, "day": odd(5), "seq": step as i64 / 2 + odd(2)});
    let optional = [
        ("rank", [Value::Null, json!(1), json!(2)][odd(3) as usize].clone()),
        ("note", [Value::Null, json!("a"), json!("b")][odd(3) as usize].clone()),
        ("late", json!((step > 2 && odd(4) == 0).then_some(0.5))),
        ("gone", json!([None, None, None, None, Some(false), Some(true)][odd(6) as usize])),
    ];
    optional.into_iter().for_each(|(key, value)| record[key] = value);
    if has_children {
        record["items"] = (0..odd(3))
            .map(|_| json!({"sku": odd(2), "tags": vec!["x"; odd(2) as usize]}))
            .collect();
    }
    record
}

#[test]
fn every_way_to_write_gives_the_tables_of_the_model() {
    run(Kind::Local, seeds().end * 3);
}

pub fn run(kind: Kind, seeds: u64) {
    for seed in 0..seeds {
        let random = &mut Rng::with_seed(seed);
        let (job, has_children) = (Job::random(random), random.u8(..3) == 0);
        let project = Project::on(kind);
        project.set_job(
            "job",
            &format!(
                "[resources.rows]\n{}",
                job.keys(random, matches!(kind, Kind::Local | Kind::Sharded))
            ),
        );
        let (mut model, mut stamps, mut loaded) =
            (Model::default(), Stamps::default(), Vec::<Value>::new());
        for step in 1..=5 {
            let count = if step == 1 { 50 } else { pick(random, &[1, 3, 5, 40]) };
            let mut input: Vec<Value> =
                (0..count).map(|_| record(random, has_children, step)).collect();
            project.remove("landing");
            project.land(
                &format!("{step}.jsonl"),
                input.iter().map(|record| format!("{record}\n")).collect::<String>(),
            );
            let mark = loaded.iter().filter_map(|record| record["seq"].as_i64()).max();
            input.retain(|record| {
                !job.incremental || record["seq"].as_i64() >= mark && !loaded.contains(record)
            });
            loaded.extend(input.clone());
            run_finely(&project, random);
            let records = model.load_json(
                &input,
                &Rules { nesting: 99, columns: "evolve", data_type: "evolve" },
                step,
            );
            job.write(&mut model.records, records, step);
            stamps.step = step;
            assert_agrees(&project, &model, &mut stamps, seed);
        }
    }
}
