//! Imports point down the table of modules in `docs/architecture.md`.

use std::path::Path;

/// The first segment of each path that starts with `crate::`.
fn imports(source: &str) -> Vec<String> {
    let code = String::from_iter(source.lines().filter(|line| !line.trim().starts_with("//")));
    let first_segment = |path: &str| {
        assert!(!path.starts_with('{'), "give each module a `use` of its own");
        path.chars().take_while(|&letter| letter.is_alphanumeric() || letter == '_').collect()
    };
    code.split("crate::").skip(1).map(first_segment).collect()
}

#[test]
fn imports_point_down_the_table_of_modules() {
    let (_, table) = include_str!("../docs/architecture.md").split_once("| Module |").unwrap();
    let rows = table.lines().take_while(|row| !row.is_empty());
    let cells = rows.filter_map(|row| row.split('|').nth(1));
    let mut modules = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    // A function of the crate's root.
    modules.push("variable");
    let place = |module: &str| {
        let found = modules.iter().position(|own| *own == module);
        found.unwrap_or_else(|| panic!("the table has no `{module}`"))
    };

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let name = file.path().strip_prefix(&root).unwrap().to_str().unwrap();
        let module = name.split(['/', '.']).next().unwrap();
        if !name.ends_with(".rs") || ["lib", "main", "fuzz"].contains(&module) {
            continue;
        }
        for import in imports(&std::fs::read_to_string(file.path()).unwrap()) {
            assert!(
                place(&import) >= place(module),
                "src/{name} imports `{import}`, which is above it"
            );
        }
    }
}
