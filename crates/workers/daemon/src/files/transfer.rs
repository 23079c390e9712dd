//! `GET /files` and `POST /files`.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use bytes::Bytes;
use cofferdam_web::{Problem, Query, Request, Response, header};
use flate2::{Compression, read, write};
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue};
use serde_json::{Value, json};

use super::{create_parent, entry};
use crate::{Daemon, about};

/// So much of a compressed body is opened at a time. It can grow a thousandfold.
const COMPRESSED_BYTES: usize = 2048;
const UNPAUSED_BYTES: usize = 1 << 20;
/// What one block of the filesystem can hold.
const MAX_METADATA_BYTES: usize = 3072;

type Pieces<'a> = BoxStream<'a, io::Result<Bytes>>;

/// Without waiting for the other end of a pipe, since nothing else would be served meanwhile.
fn open(path: &Path, options: &mut std::fs::OpenOptions) -> Result<File, Problem> {
    if path.is_dir() {
        return Err(Problem::invalid(format!(
            "path '{}' is a directory",
            path.display()
        )));
    }
    let file = options
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)
        .map_err(about(path.display()))?;
    match file.metadata().is_ok_and(|status| status.is_file()) {
        true => Ok(file),
        false => Err(Problem::invalid(format!(
            "path '{}' is not a regular file",
            path.display()
        ))),
    }
}

impl Daemon {
    pub fn download(&self, request: &Request) -> Result<Response, Problem> {
        let query = Query::parse(request.uri().query());
        let path = self.locate(
            self.account(query.get("username"))?,
            query.get("path").unwrap_or_default(),
        );
        let file = open(&path, File::options().read(true))?;
        let length = file.metadata().map_err(about(path.display()))?.len();
        // Every client says that it can take gzip. One that wants it names nothing else.
        let (body, field) = match header(request.headers(), "accept-encoding") {
            Some("gzip") => (
                cofferdam_web::read_from(read::GzEncoder::new(file, Compression::fast())),
                Some((CONTENT_ENCODING, HeaderValue::from_static("gzip"))),
            ),
            // The kernel's own files do not know their lengths.
            _ if length == 0 || path.starts_with("/sys") => (cofferdam_web::read_from(file), None),
            _ => (
                cofferdam_web::read_from(file.take(length)),
                Some((CONTENT_LENGTH, length.into())),
            ),
        };
        let mut response = cofferdam_web::typed(200, "application/octet-stream", body);
        response.headers_mut().extend(field);
        Ok(response)
    }

    pub async fn upload(&self, request: Request) -> Result<Response, Problem> {
        let (head, body) = request.into_parts();
        let mut body = body.into_data_stream().map_err(io::Error::other).fuse();
        let saved = self.save_all(&head, body.by_ref().boxed()).await;
        // A client that is still sending would not see the answer.
        while let Some(Ok(_)) = body.next().await {}
        saved
    }

    async fn save_all(
        &self,
        head: &hyper::http::request::Parts,
        pieces: Pieces<'_>,
    ) -> Result<Response, Problem> {
        let query = Query::parse(head.uri.query());
        let account = self.account(query.get("username"))?;
        let metadata = metadata_in(&head.headers)?;
        let pieces = match header(&head.headers, "content-encoding") {
            None | Some("identity") => pieces,
            Some("gzip") => gunzipped(pieces),
            Some(other) => {
                return Err(Problem::invalid(format!(
                    "the encoding {other:?} is not gzip"
                )));
            }
        };
        let locate = |name: Option<&str>| {
            let path = query.get("path").or(name).filter(|path| !path.is_empty());
            path.map(|path| self.locate(account, path))
                .ok_or(Problem::invalid("the file has no path"))
        };
        let Some(boundary) = header(&head.headers, "content-type")
            .and_then(|kind| multer::parse_boundary(kind).ok())
        else {
            let written = self.save(&locate(None)?, pieces, &metadata).await?;
            return Ok(cofferdam_web::json(200, &json!([written])));
        };
        let (mut form, mut written) = (
            multer::Multipart::new(with_pauses(pieces), boundary),
            Vec::new(),
        );
        while let Some(field) = form.next_field().await.map_err(Problem::invalid)? {
            if field.name() == Some("file") {
                if !written.is_empty() && query.get("path").is_some() {
                    return Err(Problem::invalid("several files cannot have one path"));
                }
                let path = locate(field.file_name())?;
                written.push(
                    self.save(&path, field.map_err(io::Error::other), &metadata)
                        .await?,
                );
            }
        }
        Ok(cofferdam_web::json(200, &written.into()))
    }

    async fn save(
        &self,
        path: &Path,
        pieces: impl Stream<Item = io::Result<Bytes>>,
        metadata: &BTreeMap<String, String>,
    ) -> Result<Value, Problem> {
        let mut pieces = std::pin::pin!(pieces);
        let mut next_piece = async || {
            let piece = pieces.next().await.transpose();
            piece.map_err(|error| Problem::invalid(format!("the upload cannot be read: {error}")))
        };
        // An upload that is wrong from its start leaves the file as it was.
        let mut next = next_piece().await?;
        self.require_room()?;
        create_parent(path)?;
        let is_new = !path.exists();
        let mut file = open(
            path,
            File::options().write(true).create(true).truncate(true),
        )?;
        if is_new {
            // Whatever the server's umask is. A client that watches also expects this event.
            file.set_permissions(Permissions::from_mode(0o644))
                .map_err(about(path.display()))?;
        }
        while let Some(piece) = next {
            self.require_room()?;
            file.write_all(&piece).map_err(about(path.display()))?;
            next = next_piece().await?;
        }
        entry::set_metadata(&file, path, metadata).map_err(about("cannot store the metadata"))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut written = json!({ "name": name, "path": path.to_string_lossy(), "type": "file" });
        if !metadata.is_empty() {
            written["metadata"] = json!(metadata);
        }
        Ok(written)
    }
}

fn metadata_in(headers: &hyper::HeaderMap) -> Result<BTreeMap<String, String>, Problem> {
    let named = headers.iter().filter_map(|(name, value)| {
        let key = name.as_str().strip_prefix("x-metadata-")?;
        Some((
            key.to_owned(),
            String::from_utf8_lossy(value.as_bytes()).into_owned(),
        ))
    });
    let metadata: BTreeMap<_, _> = named.collect();
    match metadata
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum()
    {
        ..=MAX_METADATA_BYTES => Ok(metadata),
        _ => Err(Problem::invalid(format!(
            "the metadata is longer than the limit of {MAX_METADATA_BYTES} bytes"
        ))),
    }
}

fn gunzipped(pieces: Pieces) -> Pieces {
    let small = pieces.map_ok(|piece| {
        let parts = Vec::from_iter(
            piece
                .chunks(COMPRESSED_BYTES)
                .map(|part| Ok(Some(piece.slice_ref(part)))),
        );
        stream::iter(parts)
    });
    let mut decoder = write::MultiGzDecoder::new(Vec::new());
    let decode = move |piece: io::Result<Option<Bytes>>| {
        match piece? {
            Some(piece) => decoder.write_all(&piece)?,
            None => decoder.try_finish()?,
        }
        Ok(std::mem::take(decoder.get_mut()).into())
    };
    small
        .try_flatten()
        .chain(stream::iter([Ok(None)]))
        .map(decode)
        .boxed()
}

/// The reader of forms keeps all that is ready, which from a fast client is the whole upload.
fn with_pauses(pieces: Pieces) -> Pieces {
    let mut length = 0;
    let paced = pieces.then(move |piece| {
        length += piece.as_ref().map_or(0, Bytes::len);
        let is_due = length > UNPAUSED_BYTES;
        length %= UNPAUSED_BYTES;
        async move {
            if is_due {
                tokio::task::yield_now().await;
            }
            piece
        }
    });
    paced.boxed()
}
