//! Compressed files and zip archives.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use zip::ZipArchive;

use super::{Body, Input, Study, damaged};
use crate::error::{At, Carried, Error, Result};
use crate::job::{Format, Resource};

/// A file may unpack to the larger of these: a size, and a multiple of its own.
const FREE_BYTES: u64 = 512 << 20;
const MAX_RATIO: u64 = 200;

pub type Files<'a> = Box<dyn Iterator<Item = Result<Input>> + Send + 'a>;
pub type Bytes = Box<dyn Read + Send>;
type Zip = ZipArchive<BufReader<File>>;

/// Blames a decoder's failures on its input, and stops it at the limit.
struct Unpacking<R> {
    decoder: R,
    kind: &'static str,
    room: u64,
}

/// The file's bytes, or what they unpack to and true. Its first bytes decide, since names often lie.
pub fn open(input: &Input) -> Result<(Bytes, bool)> {
    let (mut file, mut start) = (File::open(&input.path)?, [0; 10]);
    file.read_at(&mut start, input.start)?;
    io::Seek::seek(&mut file, io::SeekFrom::Start(input.start))?;
    let file = file.take(input.size);
    let buffered = |file| BufReader::with_capacity(128 << 10, file);
    let (decoder, kind): (Bytes, _) = match start {
        [0x1f, 0x8b, ..] => {
            (Box::new(flate2::bufread::MultiGzDecoder::new(buffered(file))), "gzip")
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            (Box::new(zstd::Decoder::new(file)?), "zstd")
        }
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y']
        | [b'B', b'Z', b'h', _, 0x17, 0x72, 0x45, 0x38, 0x50, 0x90] => {
            (Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(file))), "bzip2")
        }
        _ => return Ok((Box::new(file), false)),
    };
    Ok((Box::new(limited(decoder, kind, input.size)), true))
}

/// What a decoder makes of `size` bytes in a file of some `kind`.
pub fn limited(decoder: impl Read, kind: &'static str, size: u64) -> impl Read {
    Unpacking { decoder, kind, room: limit(size) }
}

/// The files to read for an input. Those that are not read as a stream are unpacked to disk.
pub fn files<'a>(input: &Input, study: &'a Study) -> Result<Files<'a>> {
    let is_streamed = input.format.is_text();
    let file = match (!is_streamed && input.is_landed()).then(|| open(input)).transpose()? {
        Some((bytes, true)) => unpack(bytes, input.clone(), study)?,
        _ => input.clone(),
    };
    if file.format != Format::Zip {
        return Ok(Box::new(std::iter::once(Ok(file))));
    }
    let mut zip = open_zip(&file)?;
    let members = members(&zip, study.resource)?.into_iter();
    Ok(Box::new(members.map(move |(name, index, format)| {
        let member = Input { name: format!("{}/{name}", file.name), format, ..file.clone() };
        let decoder = zip.by_index(index).map_err(|error| damaged("zip", error));
        let bytes = decoder.map(|decoder| Unpacking { decoder, kind: "zip", room: u64::MAX });
        bytes.and_then(|bytes| unpack(bytes, member.clone(), study)).at(&member.name)
    })))
}

/// Of the files in a zip archive. Reading the archive reports what is wrong with it.
pub fn formats(input: &Input, resource: &Resource) -> Vec<Format> {
    let members = open_zip(input).and_then(|zip| members(&zip, resource)).unwrap_or_default();
    members.into_iter().map(|(.., format)| format).collect()
}

/// The library holds each file of an archive to the size that it declares.
pub fn check_size(zip: &Zip, size: u64) -> Result<()> {
    let declared = |index| zip.by_index_data(index).map_or(0, |entry| entry.size());
    let unpacked = (0..zip.len()).map(declared).fold(0, u64::saturating_add);
    if unpacked > limit(size) { Err(too_large()) } else { Ok(()) }
}

fn open_zip(input: &Input) -> Result<Zip> {
    let zip = ZipArchive::new(BufReader::new(File::open(&input.path)?));
    let zip = zip.map_err(|error| damaged("zip", error))?;
    check_size(&zip, input.size).map(|()| zip)
}

/// Names, places and formats, in the order of the names.
fn members(zip: &Zip, resource: &Resource) -> Result<Vec<(String, usize, Format)>> {
    let (reading, mut members) = (&resource.reading, Vec::new());
    for (index, name) in zip.file_names().enumerate() {
        let name = name.map_err(|error| damaged("zip", error))?.replace('\\', "/");
        let is_wanted = match &reading.members {
            Some(glob) => glob.is_match(&name),
            None => !is_documentation(&name),
        };
        let is_hidden = |part: &str| part == "__MACOSX" || part.starts_with('.') && part != ".";
        if is_wanted && !name.ends_with('/') && !name.split('/').any(is_hidden) {
            let format = reading.format_of(&name).ok_or_else(|| {
                Error::input(format!("the name `{name}` does not say which format this is"))
                    .with_hint(format!("choose the files with `members`, or {}", Format::HINT))
            })?;
            members.push((name, index, format));
        }
    }
    if members.is_empty() && reading.members.is_some() {
        return Err(Error::input("no file in the archive matches `members`")
            .with_hint("`*` stays within a folder, and `**` crosses folders"));
    }
    members.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(members)
}

fn is_documentation(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    matches!(extension, "pdf" | "md")
        || matches!(&*name, "_success" | "thumbs.db" | "desktop.ini")
        || matches!((stem, extension), ("readme" | "license" | "licence", "" | "txt"))
}

fn unpack(mut bytes: impl Read, like: Input, study: &Study) -> Result<Input> {
    let mut file = io::BufWriter::with_capacity(256 << 10, study.scratch_file()?);
    let size = io::copy(&mut bytes, &mut file)?;
    let path = file.into_inner().map_err(io::IntoInnerError::into_error)?.into_temp_path();
    Ok(Input { path: path.to_path_buf(), size, body: Body::Unpacked(Arc::new(path)), ..like })
}

fn limit(size: u64) -> u64 {
    size.saturating_mul(MAX_RATIO).max(FREE_BYTES)
}

fn too_large() -> Error {
    Error::input(format!(
        "the file unpacks to more than {} MB and {MAX_RATIO} times its size",
        FREE_BYTES >> 20
    ))
    .with_hint("if that is meant, land its content uncompressed")
}

impl<R: Read> Read for Unpacking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ours = |error| io::Error::other(Carried(error));
        let count = self.decoder.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => ours(damaged(self.kind, error)),
        })?;
        self.room = self.room.checked_sub(count as u64).ok_or_else(|| ours(too_large()))?;
        Ok(count)
    }
}
