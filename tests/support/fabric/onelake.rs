use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use walkdir::WalkDir;

use super::{LAKEHOUSE, Request, WORKSPACE, World, error};

const PAGE: usize = 40;

impl World {
    /// A batch delete, and any name in place of a GUID, ends up as a bad request.
    pub(super) fn onelake(&mut self, request: &Request) -> Response {
        let path = self.folder.join(request.path.get(3..).unwrap_or_default().join("/"));
        match (request.method.as_str(), &request.parts()[1..]) {
            ("GET", [WORKSPACE]) if request.parameter("comp") == "list" => self.list(request),
            ("GET" | "HEAD", [WORKSPACE, LAKEHOUSE, ..]) => get(request, &path),
            ("PUT", [WORKSPACE, LAKEHOUSE, "Files" | "Tables", _, ..]) => self.put(request, &path),
            ("DELETE", [WORKSPACE, LAKEHOUSE, "Files" | "Tables", _, ..]) => fs::remove_file(path)
                .map_or(error(404, "BlobNotFound"), |()| StatusCode::ACCEPTED.into_response()),
            _ => error(400, "BadRequest"),
        }
    }

    fn put(&mut self, request: &Request, path: &Path) -> Response {
        let block = |id: &str| format!("{} {id}", path.display());
        if request.header("content-length").is_empty() {
            return error(411, "MissingContentLengthHeader");
        }
        let bytes = match request.parameter("comp") {
            "block" | "blocklist" if path.exists() => {
                return error(409, "BlobOperationNotSupported");
            }
            "block" => {
                self.blocks.insert(block(request.parameter("blockid")), request.body.clone());
                return StatusCode::CREATED.into_response();
            }
            "blocklist" => {
                let ids = str::from_utf8(&request.body).unwrap().split("<Uncommitted>").skip(1);
                ids.map(|id| self.blocks.remove(&block(id.split('<').next().unwrap())).unwrap())
                    .collect::<Vec<_>>()
                    .concat()
            }
            _ if request.header("if-none-match") == "*" && path.exists() => {
                return error(409, "BlobAlreadyExists");
            }
            _ => request.body.to_vec(),
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(self.folder.join("aside"), bytes).unwrap();
        fs::rename(self.folder.join("aside"), path).unwrap();
        let depth = 1 + usize::from(self.has_schemas);
        let entries = WalkDir::new(self.folder.join("Tables"))
            .min_depth(depth)
            .max_depth(depth)
            .into_iter()
            .flatten();
        self.unidentified.extend(
            entries
                .map(|entry| entry.into_path())
                .filter(|table| !table.join("_delta_log").is_dir()),
        );
        (StatusCode::CREATED, [("etag", format!("\"{}\"", tag(&path.metadata().unwrap())))])
            .into_response()
    }

    fn list(&self, request: &Request) -> Response {
        let (prefix, is_shallow) =
            (request.parameter("prefix"), request.parameter("delimiter") == "/");
        let Some(within) = prefix.strip_prefix(&format!("{LAKEHOUSE}/")) else {
            return error(400, "BadRequest");
        };
        let start = self.folder.join(within);
        let mut entries = BTreeMap::new();
        for entry in WalkDir::new(&start)
            .min_depth(1)
            .max_depth(if is_shallow { 1 } else { usize::MAX })
            .into_iter()
            .flatten()
        {
            let name = format!("{prefix}{}", entry.path().strip_prefix(&start).unwrap().display());
            let (found, text) = (entry.path().metadata().unwrap(), name.replace('&', "&amp;"));
            let xml = match found.is_dir() {
                true if is_shallow => format!("<BlobPrefix><Name>{text}/</Name></BlobPrefix>"),
                is_folder => format!(
                    "<Blob><Name>{text}</Name><Properties><Last-Modified>{}</Last-Modified><Etag>{}</Etag><Content-Length>{}</Content-Length>\
                     <Content-Type>application/octet-stream</Content-Type><ResourceType>{}</ResourceType></Properties></Blob>",
                    time(&found),
                    tag(&found),
                    found.len(),
                    if is_folder { "directory" } else { "file" },
                ),
            };
            entries.insert(name, xml);
        }
        let mut rest = entries
            .range(request.parameter("startFrom").max(request.parameter("marker")).to_owned()..);
        let page: String = rest.by_ref().take(PAGE).map(|(_, xml)| xml.as_str()).collect();
        let marker = rest.next().map_or(String::new(), |(name, _)| name.replace('&', "&amp;"));
        format!("<EnumerationResults><Blobs>{page}</Blobs><NextMarker>{marker}</NextMarker></EnumerationResults>").into_response()
    }
}

fn get(request: &Request, path: &Path) -> Response {
    let Ok(bytes) = fs::read(path) else { return error(404, "BlobNotFound") };
    let found = path.metadata().unwrap();
    let headers = [("etag", format!("\"{}\"", tag(&found))), ("last-modified", time(&found))];
    if !["", &headers[0].1].contains(&request.header("if-match")) {
        return error(412, "ConditionNotMet");
    }
    let Some((first, last)) =
        request.header("range").strip_prefix("bytes=").and_then(|range| range.split_once('-'))
    else {
        return (headers, bytes).into_response();
    };
    // There are no suffix ranges.
    let Ok(first) = first.parse::<usize>() else { return error(400, "InvalidRange") };
    let last = last.parse().unwrap_or(usize::MAX).min(bytes.len() - 1);
    let range = [("content-range", format!("bytes {first}-{last}/{}", bytes.len()))];
    (StatusCode::PARTIAL_CONTENT, headers, range, bytes[first..=last].to_vec()).into_response()
}

fn tag(file: &Metadata) -> String {
    format!("0x{:X}{:X}{:X}", file.ino(), file.ctime(), file.ctime_nsec())
}

fn time(file: &Metadata) -> String {
    chrono::DateTime::from_timestamp(file.mtime(), 0)
        .unwrap()
        .format("%a, %d %b %Y %T GMT")
        .to_string()
}
