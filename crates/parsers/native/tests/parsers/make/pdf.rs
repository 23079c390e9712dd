//! PDF.

use std::io::Write;

/// Objects 1 to 3 are the catalogue, the page tree and the resources.
pub struct Pdf {
    objects: Vec<Vec<u8>>,
    pages: Vec<usize>,
    /// More entries for the trailer.
    pub trailer: String,
}

impl Pdf {
    /// Every page has the font `/F`.
    pub fn new() -> Self {
        let objects = vec![
            b"<</Type/Catalog/Pages 2 0 R>>".to_vec(),
            Vec::new(),
            Vec::new(),
        ];
        let mut pdf = Self {
            objects,
            pages: Vec::new(),
            trailer: String::new(),
        };
        pdf.resources(
            "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>",
        );
        pdf
    }

    pub fn resources(&mut self, entries: &str) {
        self.objects[2] = format!("<<{entries}>>").into();
    }

    /// Returns the new object's number.
    pub fn object(&mut self, object: impl Into<Vec<u8>>) -> usize {
        self.objects.push(object.into());
        self.objects.len()
    }

    pub fn stream(&mut self, entries: &str, data: impl AsRef<[u8]>) -> usize {
        let head = format!("<<{entries}/Length {}>>\nstream\n", data.as_ref().len());
        self.object([head.as_bytes(), data.as_ref(), b"\nendstream"].concat())
    }

    pub fn page(&mut self, contents: usize, entries: &str) {
        let page = self.object(format!(
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources 3 0 R/Contents {contents} 0 R{entries}>>"
        ));
        self.pages.push(page);
    }

    pub fn with_pages(mut self, pages: &[&str]) -> Vec<u8> {
        for content in pages {
            let contents = self.stream("", content);
            self.page(contents, "");
        }
        self.finish()
    }

    pub fn finish(mut self) -> Vec<u8> {
        let kids: String = self
            .pages
            .iter()
            .map(|page| format!("{page} 0 R "))
            .collect();
        self.objects[1] = format!("<</Type/Pages/Count {}/Kids[{kids}]>>", self.pages.len()).into();
        let size = self.objects.len() + 1;
        let mut file = b"%PDF-1.7\n".to_vec();
        let mut index = format!("xref\n0 {size}\n0000000000 65535 f \n");
        for (number, object) in (1..).zip(&self.objects) {
            index += &format!("{:010} 00000 n \n", file.len());
            file.extend(
                [
                    format!("{number} 0 obj\n").as_bytes(),
                    object,
                    b"\nendobj\n",
                ]
                .concat(),
            );
        }
        let (start, more) = (file.len(), self.trailer);
        write!(
            file,
            "{index}trailer\n<</Size {size}/Root 1 0 R{more}>>\nstartxref\n{start}\n%%EOF\n"
        )
        .unwrap();
        file
    }
}

/// The operators that draw `text` at a point.
pub fn text_at(x: i32, y: i32, size: i32, text: &str) -> String {
    format!("BT /F {size} Tf {x} {y} Td ({text}) Tj ET\n")
}

pub fn line(text: &str) -> String {
    text_at(50, 700, 10, text)
}

/// One page, with these annotations.
pub fn annotated(content: &str, annotations: &str) -> Vec<u8> {
    let mut pdf = Pdf::new();
    let contents = pdf.stream("", content);
    pdf.page(contents, &format!("/Annots[{annotations}]"));
    pdf.finish()
}

pub fn one_page(content: &str) -> Vec<u8> {
    Pdf::new().with_pages(&[content])
}

/// Lines of text, from the top of a page.
pub fn lines(lines: &[&str]) -> String {
    (0..)
        .zip(lines)
        .map(|(index, text)| text_at(50, 700 - 12 * index, 10, text))
        .collect()
}
