//! Has a plan's inputs normalised.

use super::Plan;
use crate::error::{Error, Kind, Result};
use crate::job::OnBadFile;
use crate::normalize::{Part, Reject, RejectFile, Task, normalize_part};

/// Sets bad files aside if the job says so, and reads the others. Also gives the names of those.
pub fn read_good_inputs(task: &Task, plan: &mut dyn Plan) -> Result<(Part, Vec<String>)> {
    let may_skip =
        task.resource.on_bad_file == OnBadFile::Skip && !task.resource.write.is_snapshot();
    let bad_input = |error: &Error| error.input.filter(|_| may_skip && error.kind == Kind::Input);
    let (mut rejects, mut names, mut notes) = (RejectFile::default(), Vec::new(), Vec::new());
    loop {
        let outcome = normalize_part(&Task { inputs: plan.inputs(), ..*task });
        // A file that is cut short may only be half written.
        plan.confirm(outcome.is_ok())?;
        let Some((first, error)) =
            outcome.as_ref().err().and_then(|error| Some((bad_input(error)?, error)))
        else {
            let mut part = outcome?;
            part.rejects.extend(rejects.finish()?);
            part.notes.splice(..0, notes);
            return Ok((part, names));
        };
        // Trying the rest one by one now saves starting over for each bad one.
        let alone = |index: usize| {
            normalize_part(&Task { inputs: &plan.inputs()[index..=index], folder: None, ..*task })
                .err()
        };
        let others = (first + 1..plan.inputs().len()).filter_map(|index| {
            Some((index, alone(index).filter(|error| bad_input(error).is_some())?))
        });
        let bad = Vec::from_iter([(first, error.clone())].into_iter().chain(others));
        for (index, error) in &bad {
            let (file, table_name) =
                (plan.inputs()[*index].name.clone(), task.resource.table.clone());
            notes.push(format!("set aside until it changes: {}", error.cause));
            names.push(file.clone());
            rejects.add(
                &Reject {
                    table_name,
                    kind: "file",
                    reason: error.cause.clone(),
                    file,
                    ..Reject::default()
                },
                task,
            )?;
        }
        bad.iter().rev().for_each(|(index, _)| plan.set_aside(*index));
    }
}
