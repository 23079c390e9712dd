//! The worker that checks and formats a parser's output for `cofferdam parse`.

use std::io;
use std::os::fd::OwnedFd;

use cofferdam_ipc::{Blob, Channel};
use cofferdam_protocol::document::Form;
use cofferdam_protocol::worker::{ViewerCommand, ViewerRequest};
use cofferdam_worker::{Document, Result, documents};
use serde_json::json;

/// The viewer's whole life.
pub async fn serve(broker: OwnedFd) -> io::Result<()> {
    let broker = Channel::<ViewerRequest, ViewerCommand>::from(broker).into_async()?;
    let ViewerCommand {
        content,
        hints,
        form,
    } = broker.receive().await?;
    let viewing = async {
        let document = documents::parse(
            async |parse| broker.send(ViewerRequest::Parse(parse)).await,
            content,
            hints,
        )
        .await?;
        for warning in document.warnings.iter().filter(|_| form != Form::Json) {
            broker.send(ViewerRequest::Say(warning.clone())).await?;
        }
        Ok::<_, cofferdam_worker::Error>(Blob::new(&render(document, form)?)?)
    };
    let result = viewing.await.map_err(|error| error.to_string().into());
    Ok(broker.send(ViewerRequest::Finish(result)).await?)
}

fn render(mut document: Document, form: Form) -> Result<Vec<u8>> {
    let mut bytes = match (form, document.image.take()) {
        (Form::File, Some((_, picture))) => return Ok(picture),
        (Form::Markdown | Form::File, _) => document.markdown.into_bytes(),
        (Form::Json, image) => {
            let mut object = serde_json::to_value(document)?;
            let about = |picture: cofferdam_protocol::document::Picture| json!({ "media_type": picture.media_type, "width": picture.width, "height": picture.height });
            object["image"] = image.map(|(picture, _)| about(picture)).into();
            serde_json::to_vec_pretty(&object)?
        }
    };
    if bytes.last().is_some_and(|last| *last != b'\n') {
        bytes.push(b'\n');
    }
    Ok(bytes)
}
