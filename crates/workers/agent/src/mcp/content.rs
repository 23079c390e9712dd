//! From a server's result to a tool's.

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_ipc::Blob;
use cofferdam_protocol::worker::ToolOutput;
use cofferdam_worker::{Error, Result};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use crate::ToolContext;

/// `wants_fields` prefers a structured result to its text.
pub async fn output(
    cx: &ToolContext,
    result: CallToolResult,
    wants_fields: bool,
) -> Result<ToolOutput> {
    let (mut texts, mut has_picture) = (Vec::new(), false);
    for block in result.content {
        texts.push(render(cx, block, &mut has_picture).await);
    }
    let (text, is_error) = (texts.join("\n"), result.is_error == Some(true));
    let json = |value: &Value| Blob::new(value.to_string().as_bytes());
    let structured = result.structured_content.as_ref().map(json).transpose()?;
    let value = match result.structured_content {
        Some(fields) if is_error && texts.is_empty() => {
            return Err(Error::new(fields.to_string()));
        }
        _ if is_error => return Err(Error::new(text)),
        Some(fields) if wants_fields || texts.is_empty() => fields,
        None if wants_fields && let Ok(fields) = serde_json::from_str::<Value>(&text) => fields,
        _ => text.into(),
    };
    Ok(ToolOutput {
        image: cx.image.take(),
        structured,
        ..ToolOutput::new(json(&value)?)
    })
}

/// What cannot be shown is noted. The tool has done its work, so that is no reason to fail the call.
async fn render(cx: &ToolContext, block: ContentBlock, has_picture: &mut bool) -> String {
    let picture = match block {
        ContentBlock::Text(text) => return text.text,
        ContentBlock::ResourceLink(link) => {
            let description = link.description.map(|text| format!(": {text}"));
            return format!(
                "{} ({}){}",
                link.uri,
                link.name,
                description.unwrap_or_default()
            );
        }
        ContentBlock::Image(image) => image.data,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::BlobResourceContents {
                blob,
                mime_type: Some(kind),
                ..
            } if kind.starts_with("image/") => blob,
            ResourceContents::BlobResourceContents { uri, .. } => {
                return format!("[the binary resource {uri} was left out]");
            }
            _ => return embedded.get_text(),
        },
        _ => return "[content of another kind was left out]".into(),
    };
    if *has_picture {
        return "[a further picture was left out]".into();
    }
    let shown = async {
        crate::tools::documents::show_picture(cx, &BASE64_STANDARD.decode(picture)?).await
    }
    .await;
    *has_picture = shown.is_ok();
    shown.unwrap_or_else(|error| format!("[a picture was left out: {error}]"))
}
