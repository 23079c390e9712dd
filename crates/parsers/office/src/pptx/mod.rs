//! PowerPoint presentations.

mod comments;
mod slide;

use cofferdam_parser_package::{Element, Package, Part, damaged, is_true};
use cofferdam_parser_sdk::markdown::Blocks;
use cofferdam_parser_sdk::{Document, Failure, Request, page_marker, selected_pages};

use self::slide::Slide;

pub fn read(
    package: &mut Package,
    main: &Part,
    request: &Request,
    document: &mut Document,
) -> Result<(), Failure> {
    let xml = main.xml()?;
    let slides: Vec<_> = xml
        .root_element()
        .all("sldIdLst")
        .flat_map(|list| list.all("sldId"))
        .collect();
    document.pages = u32::try_from(slides.len()).ok();
    if slides.is_empty() {
        document
            .warnings
            .push("the presentation has no slides".to_owned());
    }

    let (mut blocks, authors) = (Blocks::default(), comments::Authors::read(package, main)?);
    for index in selected_pages(request, slides.len())? {
        let path = slides[index]
            .relationship_id()
            .and_then(|id| main.target(id, "slide"));
        let path = path.ok_or_else(|| damaged(format!("slide {} is missing", index + 1)))?;
        let part = Part::read(package, path)?;
        let xml = part.xml()?;
        if xml
            .root_element()
            .attr("show")
            .is_some_and(|show| !is_true(show))
        {
            document
                .warnings
                .push(format!("slide {} is hidden in the slide show", index + 1));
        }
        blocks.push(&page_marker(index));
        blocks.push(
            &Slide {
                package,
                part: &part,
                document,
            }
            .shapes(xml.root_element())?,
        );

        if let Some(part) = part.related(package, "notesSlide")? {
            let notes = Slide {
                package,
                part: &part,
                document,
            }
            .notes(part.xml()?.root_element())?;
            if !notes.is_empty() {
                blocks.heading(3, "Notes");
                blocks.push(&notes);
            }
        }
        comments::write(package, &part, &authors, &mut blocks)?;
    }
    document.markdown = blocks.finish()?;
    Ok(())
}
