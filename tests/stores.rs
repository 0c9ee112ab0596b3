//! One suite for every kind of store. `tests/peers/run` starts the servers that the ignored tests need.

use serde_json::json;

use crate::support::store::Kind;
use crate::support::{Project, parquet, records};
use crate::{acceptance, campaign, recovery};

fn reads_files_from(kind: Kind) {
    let project = Project::on(kind);
    project.set_job("job", &project.job_from("", "[resources.rows]\nglob = '**'"));
    project.put("in/a b&c+100%.jsonl", records(0..3));
    project.put("in/deep/größe.parquet", parquet::from_lines("{\"id\": \"Int64\"}\n{\"id\": 3}"));
    project.put("in/empty.csv", "");
    project.put("in/_temporary/x.jsonl", records([99]));
    (4..60).for_each(|id| project.put(&format!("in/many/{id}.csv"), format!("id\n{id}\n")));
    project.freshet("check").succeeds().prints("59 file(s) match");
    project.run().succeeds();
    project.put("in/a b&c+100%.jsonl", records([0, 1, 2, 60]));
    project.remove("state");
    project.run().succeeds().prints("Loaded 1 row");
    project.run().succeeds().prints("Nothing new");
    assert_eq!(project.ids("rows"), Vec::from_iter(0..61));
    assert!(!project.path("state/downloads/job/rows").exists());
}

fn moves_large_files(kind: Kind) {
    let project = Project::on(kind);
    let random = &mut fastrand::Rng::with_seed(1);
    let mut row =
        |id| format!("{id},{}\n", String::from_iter((0..40_000).map(|_| random.alphanumeric())));
    project.put("in/large.csv", format!("id,noise\n{}", String::from_iter((0..500).map(&mut row))));
    let rows = "[resources.rows]\nglob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'";
    project.set_job("job", &project.job_from("in", rows));
    project.call_until("run job", "uploaded");
    project.run().succeeds();
    project.put("in/more.csv", "id,noise\n7,quiet\n500,new\n");
    project.run().succeeds().prints("1 inserted, 1 updated");
    let table = project.table("rows");
    assert_eq!(
        (table.ids(), &table.values()[7]),
        (Vec::from_iter(0..501), &json!({"id": 7, "noise": "quiet"}))
    );
}

fn compacts_partitions_and_deletion_vectors(kind: Kind) {
    let project = Project::on(kind);
    project.set_job("job", "[resources.rows]\nglob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'\npartition_by = 'part'\ndeletion_vectors = true");
    let part = |id: i64| ["A/A", "B B", "%20", "13:00"][id as usize % 4];
    for (load, ids) in [0..40, 36..44, 44..48].into_iter().enumerate() {
        project.land(
            &format!("{load}.jsonl"),
            String::from_iter(
                ids.map(|id| format!("{}\n", json!({"id": id, "part": part(id), "load": load}))),
            ),
        );
        project.run().succeeds();
    }
    let before = project.table("rows").values();
    let (from, to) = (project.store.keys("lake/bronze"), project.store.keys("lake"));
    project.set_job("copy", &format!("[source]\ntype = 'delta'\n{from}\n[destination]\ndataset = 'bronze'\n{to}\n[resources.copy]\ntable = 'rows'"));
    project.freshet("run copy").succeeds();
    assert_eq!(project.table("copy").values(), before);
    project.freshet("maintain").succeeds().prints("compacted 12 files into 4");
    assert_eq!(project.table("rows").values(), before);
    project.freshet("packages list").succeeds();
}

macro_rules! suite {
    ($name:ident, $kind:expr $(, $attribute:meta)?) => {
        mod $name {
            use super::*;

            #[test]
            $(#[$attribute])?
            fn every_way_to_write_gives_the_tables_of_the_cases() {
                acceptance::run_group("write", $kind);
            }

            #[test]
            $(#[$attribute])?
            fn files_are_read_from_it_once() {
                reads_files_from($kind);
            }

            #[test]
            #[cfg(feature = "sql")]
            $(#[$attribute])?
            fn plain_files_are_written_and_queried() {
                crate::plain_files::keeps_every_value($kind);
            }

            #[test]
            $(#[$attribute])?
            fn workers_need_only_the_job_file() {
                crate::shards::work_apart($kind);
            }

            #[test]
            $(#[$attribute])?
            fn large_files_go_in_parts() {
                moves_large_files($kind);
            }

            #[test]
            $(#[$attribute])?
            fn upkeep_keeps_every_row() {
                compacts_partitions_and_deletion_vectors($kind);
            }

            #[test]
            $(#[$attribute])?
            fn racing_writers_each_land_once() {
                recovery::race(&Project::on($kind), 6, 42);
            }

            #[test]
            $(#[$attribute])?
            fn kills_lose_nothing_and_double_nothing() {
                campaign::run($kind, 4, 5);
            }
        }
    };
}

suite!(onelake, Kind::UnrulyOneLake);
suite!(azurite, Kind::Azurite, ignore = "tests/peers/run starts the server");
suite!(s3, Kind::S3, ignore = "tests/peers/run starts the server");
