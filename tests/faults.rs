//! A store that fails, stalls or loses replies, a full disk, and a folder that cannot be written.

use std::fs::{Permissions, set_permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::support::{Project, Ran, assert_holds, orders};

const WAYS: [&str; 2] = [
    "glob = '*'",
    "glob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'\naudit_columns = true",
];

fn run_on_store(project: &Project, fault: String) -> Ran {
    project.freshet_with("run job --json", &[("FRESHET_STORE", &fault)])
}

#[test]
fn a_flaky_store_is_retried_and_each_row_lands_once() {
    for keys in WAYS {
        let (project, mut retries) = (Project::with_resource(keys), 0);
        for batch in 0..12 {
            project.land(&format!("{batch}.jsonl"), orders(batch * 2..batch * 2 + 2));
            retries +=
                run_on_store(&project, format!("flaky {batch}")).succeeds().json()["retries"]
                    .as_u64()
                    .unwrap();
        }
        assert_holds(&project, 0..24);
        assert!(
            retries > 5 && project.freshet("packages list --json").stdout.contains("transient")
        );
    }
}

#[test]
fn standard_input_is_loaded_once_however_often_the_run_retries() {
    let project = Project::empty();
    for id in 0..12 {
        let mut command = project.command("load - --to lake --dataset bronze --table rows");
        command
            .env("FRESHET_STORE", format!("flaky {id}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut load = command.spawn().unwrap();
        load.stdin.take().unwrap().write_all(orders(id..id + 1).as_bytes()).unwrap();
        Ran::from(load.wait_with_output().unwrap()).succeeds();
    }
    assert_holds(&project, 0..12);
}

#[test]
fn a_store_that_fills_up_at_any_write_loses_nothing() {
    for (keys, writes) in WAYS.iter().flat_map(|keys| (0..5).map(move |writes| (keys, writes))) {
        let project = Project::with_resource(keys);
        project.land("a.jsonl", orders(0..3));
        run_on_store(&project, format!("full {writes}")).fails(1, &["no storage space"]);
        project.run().succeeds();
        assert_holds(&project, 0..3);
    }
}

#[test]
fn a_disk_with_no_room_for_the_package_loses_nothing() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", orders(0..3));
    project.run().succeeds();
    project.land("b.jsonl", orders(3..40_000));
    let script =
        format!("trap '' XFSZ; ulimit -f 300; exec {} run job", env!("CARGO_BIN_EXE_freshet"));
    let limited = Command::new("sh").args(["-c", &script]).current_dir(project.path("")).output();
    Ran::from(limited.unwrap()).fails(1, &["too large", "Nothing was loaded"]);
    project.run().succeeds();
    assert_holds(&project, 0..40_000);
}

#[test]
fn a_read_only_destination_keeps_the_package_until_it_is_writable() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", orders(0..3));
    std::fs::create_dir(project.path("lake")).unwrap();
    // Permissions do not bind root, so it runs a copy of the binary as someone else.
    std::fs::copy(env!("CARGO_BIN_EXE_freshet"), project.path("freshet")).unwrap();
    set_permissions(project.path(""), Permissions::from_mode(0o777)).unwrap();
    let run = |mode| {
        set_permissions(project.path("lake"), Permissions::from_mode(mode)).unwrap();
        let mut command = Command::new("sh");
        if project.path("").metadata().unwrap().uid() == 0 {
            command.uid(65534);
        }
        Ran::from(
            command
                .args(["-c", "./freshet run job"])
                .current_dir(project.path(""))
                .output()
                .unwrap(),
        )
    };
    run(0o555).fails(1, &["Permission denied", "Package 1 is pending"]);
    project.remove("landing/a.jsonl");
    run(0o777).succeeds();
    assert_holds(&project, 0..3);
}
