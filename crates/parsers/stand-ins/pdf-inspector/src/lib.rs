//! anydoc is never given a PDF, but has no feature that leaves its reader of those out. This has the
//! names that it uses, and reads nothing.

pub enum PdfError {
    Encrypted,
    Io(std::io::Error),
    NotAPdf(String),
    InvalidStructure,
    Parse(String),
}

pub struct Processed {
    pub markdown: Option<String>,
    pub pages_needing_ocr: Vec<u32>,
    pub page_count: u32,
    pub has_encoding_issues: bool,
    pub pdf_type: (),
}

pub fn process_pdf_mem(_: &[u8]) -> Result<Processed, PdfError> {
    Err(PdfError::InvalidStructure)
}

pub fn extract_pages_markdown_mem(_: &[u8], _: Option<&[u32]>) -> Result<Processed, PdfError> {
    Err(PdfError::InvalidStructure)
}
