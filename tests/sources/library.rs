//! The example of a custom source does what it says.

#[path = "../../examples/custom_source.rs"]
#[expect(dead_code)]
mod example;

use crate::support::Project;
use crate::support::tables::Table;

#[test]
fn a_custom_source_goes_on_from_its_state() {
    let project = Project::empty();
    for _ in 0..2 {
        assert!(example::load(&project.path("")).unwrap().is_success());
        project.remove("state");
    }
    assert_eq!(
        Table::read(&project.path("lake/maths/squares")).unwrap().ids(),
        Vec::from_iter(0..20)
    );
}
