//! Writers of small documents in each binary format.

pub mod office;
pub mod office97;
pub mod pdf;
pub mod picture;
pub mod sheet;
pub mod writing;

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// The text files in a zip archive, by path.
#[derive(Clone, Default)]
pub struct Parts(pub Vec<(String, String)>);

impl Parts {
    pub fn with(mut self, path: &str, text: impl Into<String>) -> Self {
        self.0.retain(|(other, _)| other != path);
        self.0.push((path.to_owned(), text.into()));
        self
    }

    /// Adds the relationships of the part at `path`, each an id, a kind and a target.
    pub fn relating(self, path: &str, relationships: &[(&str, &str, &str)]) -> Self {
        let write = |&(id, kind, target): &(&str, &str, &str)| {
            let mode = if target.contains("://") {
                "External"
            } else {
                "Internal"
            };
            format!(
                r#"<Relationship Id="{id}" Type="{R}/{kind}" Target="{target}" TargetMode="{mode}"/>"#
            )
        };
        let list: String = relationships.iter().map(write).collect();
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        self.with(
            &format!("{folder}_rels/{name}.rels"),
            format!("<Relationships>{list}</Relationships>"),
        )
    }

    pub fn zip(&self) -> Vec<u8> {
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        for (path, text) in &self.0 {
            let method = if text.len() < 4096 {
                CompressionMethod::Stored
            } else {
                CompressionMethod::Deflated
            };
            archive
                .start_file(
                    path,
                    SimpleFileOptions::default().compression_method(method),
                )
                .unwrap();
            archive.write_all(text.as_bytes()).unwrap();
        }
        archive.finish().unwrap().into_inner()
    }
}

/// The namespace of relationships.
pub const R: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

/// An Office 97 container with one stream.
pub fn compound_file(name: &str, stream: &[u8]) -> Vec<u8> {
    let mut file =
        cfb::CompoundFile::create_with_version(cfb::Version::V3, Cursor::new(Vec::new())).unwrap();
    file.create_stream(name).unwrap().write_all(stream).unwrap();
    file.into_inner().into_inner()
}
