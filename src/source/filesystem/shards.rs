//! Shares files out among shards, and gets a worker the very versions that were planned.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object_store::ObjectMeta;
use parquet::file::reader::ChunkReader;
use serde::{Deserialize, Serialize};

use super::listing;
use super::plan::FilePlan;
use super::remote::Remote;
use crate::error::{At, Error, Kind, Result};
use crate::format::{BlockHash, Digest, Input};
use crate::job::{Format, OnBadFile, Resource};
use crate::ledger::{FileRecord, LedgerChanges, Stamp};
use crate::source::{Piece, Plan};
use crate::storage::Blob;

const USUAL_SHARD_BYTES: u64 = 256 << 20;
const MOST_USUAL_SHARDS: u64 = 10_000;
const PEEK_BYTES: u64 = 64 << 10;

/// The entity tags of files, by name.
pub type Tags = HashMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct FilePiece {
    input: Input,
    stamp: Stamp,
    tag: Option<String>,
    /// If set, just the lines that start within these bytes.
    part: Option<Range<u64>>,
}

pub struct ShardPlan {
    /// It holds the downloads.
    remote: Option<Remote>,
    follows: bool,
    inputs: Vec<Input>,
    /// For each input its piece, and the hash of the blocks that start in it if it is a part.
    pieces: Vec<(FilePiece, Option<u64>)>,
    set_aside: Vec<String>,
}

/// Into shards of about equal size, in source order.
pub fn cut(
    plan: &FilePlan,
    tags: &Tags,
    resource: &Resource,
    shards: Option<usize>,
) -> Result<Vec<Vec<Piece>>> {
    let total = plan.inputs().iter().map(Input::work).sum::<u64>().max(1);
    let count = shards
        .map_or(total.div_ceil(USUAL_SHARD_BYTES).min(MOST_USUAL_SHARDS), |count| count as u64);
    let shard_at = |byte: u64| {
        (u128::from(byte) * u128::from(count) / u128::from(total)).min(u128::from(count) - 1) as u64
    };
    let start_of =
        |shard: u64| (u128::from(shard) * u128::from(total)).div_ceil(count.into()) as u64;
    let (mut shards, mut start) = (vec![Vec::new(); count as usize], 0);
    for (input, (stamp, _)) in plan.inputs().iter().zip(&plan.origins) {
        let (end, tag) = (start + input.work(), tags.get(&input.name).cloned());
        let piece = |part| {
            Piece::File(
                FilePiece { input: input.clone(), stamp: *stamp, tag: tag.clone(), part }.into(),
            )
        };
        let (first, last) = (shard_at(start), shard_at(end.saturating_sub(1)));
        if first < last && can_split(input, resource, plan.remote.as_ref()).at(&input.name)? {
            for shard in first..=last {
                let part = start_of(shard).max(start) - start..start_of(shard + 1).min(end) - start;
                shards[shard as usize].extend((!part.is_empty()).then(|| piece(Some(part))));
            }
        } else {
            shards[shard_at(start.midpoint(end)) as usize].push(piece(None));
        }
        start = end;
    }
    shards.retain(|pieces| !pieces.is_empty());
    Ok(shards)
}

/// Whether it is plain JSON lines, and nothing needs the number of a line or the file as a whole.
fn can_split(input: &Input, resource: &Resource, remote: Option<&Remote>) -> Result<bool> {
    let reading = &resource.reading;
    let is_plain = input.format == Format::Jsonl && !input.is_compressed() && input.loaded == 0;
    let needs_whole = reading.place_columns().next().is_some()
        || resource.contract.discards()
        || resource.on_bad_file == OnBadFile::Skip;
    if !is_plain || needs_whole || reading.encoding.is_some() || !reading.data_selector.is_empty() {
        return Ok(false);
    }
    let start = read(&blob(input, remote)?, 0..input.size.min(16 * PEEK_BYTES))?;
    let line = memchr::memchr2(b'\n', b'\r', &start).map(|end| &start[..end]);
    Ok(line.is_some_and(|line| {
        line.starts_with(b"{") && serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok()
    }))
}

fn blob(input: &Input, remote: Option<&Remote>) -> Result<Blob> {
    remote.map_or(Ok(Blob::Local(input.path.clone())), |remote| {
        remote.storage.blob(&input.name, input.size)
    })
}

fn read(file: &Blob, range: Range<u64>) -> Result<bytes::Bytes> {
    Ok(file
        .open(std::slice::from_ref(&range))?
        .get_bytes(range.start, (range.end - range.start) as usize)?)
}

/// The first byte from `at` on that follows the end of a line.
fn line_start(file: &Blob, size: u64, at: u64) -> Result<u64> {
    if at == 0 || at == size {
        return Ok(at);
    }
    for start in (at - 1..size).step_by(PEEK_BYTES as usize) {
        if let Some(end) =
            memchr::memchr2(b'\n', b'\r', &read(file, start..size.min(start + PEEK_BYTES))?)
        {
            return Ok(start + end as u64 + 1);
        }
    }
    Ok(size)
}

fn changed(name: &str) -> Error {
    Error::new(Kind::Raced, format!("{name} has changed since the run was planned"))
}

impl ShardPlan {
    pub fn new(
        root: &Path,
        remote: Option<Remote>,
        pieces: &[Piece],
        resource: &Resource,
    ) -> Result<Self> {
        let files = pieces.iter().filter_map(|piece| {
            if let Piece::File(file) = piece { Some(*file.clone()) } else { None }
        });
        let mut plan = Self {
            remote,
            follows: resource.intake.follow,
            inputs: Vec::new(),
            pieces: files.map(|file| (file, None)).collect(),
            set_aside: Vec::new(),
        };
        plan.pieces
            .iter_mut()
            .for_each(|(piece, _)| piece.input.path = root.join(&piece.input.name));
        plan.confirm(false)?;
        let (mut downloads, mut blocks) = (Vec::new(), Vec::new());
        for (at, (FilePiece { input, stamp, tag, part }, _)) in plan.pieces.iter().enumerate() {
            let (mut own, mut wanted) = (input.clone(), 0..input.size);
            if let Some(part) = part {
                let remote = plan.remote.as_ref();
                if remote.is_some_and(|remote| {
                    remote
                        .look_up(&input.name)
                        .is_ok_and(|now| now.is_none_or(|now| now.stamp != *stamp))
                }) {
                    return Err(changed(&input.name));
                }
                let file = blob(input, remote)?;
                let [start, end] = [part.start, part.end]
                    .map(|at| line_start(&file, input.size, at).at(&input.name));
                let (start, end) = (start?, end?);
                wanted = start..input.size.min(end.next_multiple_of(BlockHash::BLOCK_BYTES));
                (own.start, own.size) = (start, end - start);
                own.name +=
                    &(if start > 0 { format!(" from byte {start}") } else { String::new() });
            }
            if let Some(remote) = &plan.remote {
                (own.path, own.start) = (remote.spool.join(at.to_string()), 0);
                let (location, last_modified) =
                    (remote.storage.key(&input.name)?, Default::default());
                let meta = ObjectMeta {
                    location,
                    last_modified,
                    size: input.size,
                    e_tag: tag.clone(),
                    version: None,
                };
                downloads.push((meta, wanted.clone(), own.path.clone()));
            }
            blocks.push(part.as_ref().map(|_| wanted));
            plan.inputs.push(own);
        }
        if let Some(remote) = &plan.remote {
            std::fs::create_dir_all(&remote.spool).at(remote.spool.display())?;
            remote.storage.download(&downloads)?;
        }
        for ((input, (_, hash)), wanted) in plan.inputs.iter().zip(&mut plan.pieces).zip(blocks) {
            *hash = wanted.map(|wanted| hash_blocks(input, wanted).at(&input.name)).transpose()?;
        }
        Ok(plan)
    }
}

/// Of those that start in `wanted`, which are the bytes of the file that the input begins with.
fn hash_blocks(input: &Input, wanted: Range<u64>) -> Result<u64> {
    let first = wanted.start.next_multiple_of(BlockHash::BLOCK_BYTES);
    let (file, mut hash, mut block) = (
        File::open(&input.path)?,
        BlockHash::starting_at(first),
        vec![0; BlockHash::BLOCK_BYTES as usize],
    );
    for start in (first..wanted.end).step_by(block.len()) {
        let block = &mut block[..(wanted.end - start).min(BlockHash::BLOCK_BYTES) as usize];
        file.read_exact_at(block, start - wanted.start + input.start)?;
        hash.update(block);
    }
    Ok(hash.digest())
}

impl Plan for ShardPlan {
    fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    fn is_due(&self) -> bool {
        true
    }

    /// A download is of the planned version, or fails.
    fn confirm(&self, _: bool) -> Result<()> {
        for (FilePiece { input, stamp, .. }, _) in
            self.pieces.iter().filter(|_| self.remote.is_none())
        {
            let is_same = |now: Stamp| {
                (now.size, now.modified) == (stamp.size, stamp.modified)
                    || self.follows && now.size > stamp.size
            };
            if !listing::stamp(&input.path)?.is_some_and(is_same) {
                return Err(changed(&input.name));
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, index: usize) {
        self.inputs.remove(index);
        self.set_aside.push(self.pieces.remove(index).0.input.name);
    }

    fn ledger_changes(&self, digests: Vec<Digest>) -> LedgerChanges {
        let record = |name: &String, digest| FileRecord {
            name: name.clone(),
            digest,
            ..FileRecord::default()
        };
        let read = self.pieces.iter().zip(digests).map(|((piece, hash), digest)| {
            record(&piece.input.name, Digest { hash: hash.unwrap_or(digest.hash), ..digest })
        });
        let passed_over = self
            .set_aside
            .iter()
            .map(|name| record(name, Digest { is_passed_over: true, ..Digest::default() }));
        LedgerChanges { files: read.chain(passed_over).collect(), forgotten: Vec::new() }
    }
}
