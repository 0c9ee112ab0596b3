//! Judges a file against the ledger by its identity and content, never by being the newest.

use std::io::Read;
use std::path::Path;

use foldhash::HashSet;

use super::listing::{self, Listed};
use crate::error::{At, Error, Result};
use crate::format::{Content, Digest, Input};
use crate::job::{OnChangedFile, Resource, WriteDisposition};
use crate::ledger::FileRecord;
use crate::state::Ledger;

pub enum Change {
    /// Nothing to read, though the ledger must learn the file's new name or stamp.
    Known(Digest),
    /// Read whatever follows the content that was loaded.
    Grown(Digest),
    New,
    /// A corrected file that the job says to pass over.
    Skipped(Digest),
}

pub struct Judge<'a> {
    pub root: &'a Path,
    /// All that match, sorted by name.
    pub files: &'a [Listed],
    pub resource: &'a Resource,
    pub ledger: &'a Ledger<'a>,
    /// The old names of the files that were found renamed.
    pub vacated: HashSet<String>,
}

enum Likeness {
    Same,
    Grown,
    LastLineGrown,
    Different,
}

impl Judge<'_> {
    /// `own` is what the ledger has under the file's name.
    pub fn judge(
        &mut self,
        file: &Listed,
        input: &Input,
        own: Option<FileRecord>,
    ) -> Result<Change> {
        // An empty file is the start of every file, so it says nothing.
        let own = own.filter(|own| own.digest.length > 0);
        if let Some(change) =
            own.as_ref().map(|own| self.as_sequel(own, input)).transpose()?.flatten()
        {
            return Ok(change);
        }
        for other in self.ledger.find_alike(&file.stamp)? {
            if other.name != file.name
                && !self.vacated.contains(&other.name)
                && !self.is_still_there(&other, file, input)?
                && let Some(change) = self.as_sequel(&other, input)?
            {
                self.vacated.insert(other.name);
                return Ok(change);
            }
        }
        match own.and_then(|own| own.digest.first_record) {
            Some(first) if self.resource.write.disposition == WriteDisposition::Append && input.first_record(self.resource).is_ok_and(|own| own == Some(first)) => {
                self.corrected(input, "was loaded before and has been rewritten, so loading it again would double its rows")
            }
            _ => Ok(Change::New),
        }
    }

    /// How the input follows on from a loaded file, if it does.
    fn as_sequel(&self, loaded: &FileRecord, input: &Input) -> Result<Option<Change>> {
        Ok(match self.compare(&loaded.digest, input).at(&input.name)? {
            Likeness::Same => Some(Change::Known(loaded.digest)),
            Likeness::Grown => Some(Change::Grown(loaded.digest)),
            Likeness::LastLineGrown => Some(self.corrected(
                input,
                "had an unfinished last line when it was loaded, and that line has grown",
            )?),
            Likeness::Different => None,
        })
    }

    fn is_still_there(&self, loaded: &FileRecord, file: &Listed, like: &Input) -> Result<bool> {
        if file.remote.is_some() {
            return Ok(self.files.binary_search_by(|file| file.name.cmp(&loaded.name)).is_ok());
        }
        let path = self.root.join(&loaded.name);
        let Some(stamp) = listing::stamp(&path)? else { return Ok(false) };
        let input = Input { name: loaded.name.clone(), path, size: stamp.size, ..like.clone() };
        Ok(stamp == loaded.stamp
            || !matches!(self.compare(&loaded.digest, &input)?, Likeness::Different))
    }

    fn compare(&self, loaded: &Digest, input: &Input) -> Result<Likeness> {
        let mut content = Content::open(input, self.resource)?;
        content.read_to(loaded.length)?;
        if content.digest().hash != loaded.hash {
            return Ok(Likeness::Different);
        }
        let mut next = Vec::new();
        content.take(1).read_to_end(&mut next)?;
        Ok(match next[..] {
            [] => Likeness::Same,
            _ if !input.may_grow(self.resource) => Likeness::Different,
            [b'\r' | b'\n'] => Likeness::Grown,
            _ if loaded.ends_mid_line => Likeness::LastLineGrown,
            _ => Likeness::Grown,
        })
    }

    fn corrected(&self, input: &Input, problem: &str) -> Result<Change> {
        match self.resource.on_changed_file {
            OnChangedFile::Load => Ok(Change::New),
            OnChangedFile::Refuse => Err(Error::input(format!("{} {problem}", input.name)).with_hint(
                "to get its new rows in place of the old, run with --full-refresh, which reads all files again; \
                to have that for every file that is sent again, also set write_disposition = \"merge\", file_column = \"file\" and merge_key = \"file\". \
                on_changed_file = \"skip\" keeps only the old rows, and \"load\" keeps both",
            )),
            OnChangedFile::Skip => input.digest(self.resource).map(Change::Skipped),
        }
    }
}
