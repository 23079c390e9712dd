//! Small parsers, written in WebAssembly's text format.

pub const SPIN: &str = "(loop (br 0))";
pub const GROW: &str = "(loop (drop (memory.grow (i32.const 4096))) (br 0))";
pub const RECURSE: &str = "(call $deeper)";
pub const TRAP: &str = "unreachable";

/// A parser that runs `body`, and then gives `markdown` as its result.
pub fn parser(imports: &str, body: &str, markdown: &str) -> Vec<u8> {
    let (length, escaped) = (
        markdown.len(),
        markdown
            .bytes()
            .map(|byte| format!("\\{byte:02x}"))
            .collect::<String>(),
    );
    wat::parse_str(format!(
        r#"(component {imports}
  (core module $code
    (memory (export "memory") 4)
    (data (i32.const 1024) "{escaped}")
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 65536))
    (func $deeper (call $deeper))
    (func (export "parse") (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32)
      {body}
      (i32.store (i32.const 12) (i32.const 1024))
      (i32.store (i32.const 16) (i32.const {length}))
      (i32.const 0)))
  (core instance $core (instantiate $code))
  (type $request (record (field "name" (option string)) (field "media-type" (option string))
    (field "format" (option string)) (field "url" (option string)) (field "options" (list (tuple string string)))))
  (type $link (record (field "text" string) (field "url" string)))
  (type $image (record (field "media-type" string) (field "width" u32) (field "height" u32) (field "bytes" (list u8))))
  (type $parsed (record (field "format" string) (field "markdown" string) (field "title" (option string))
    (field "pages" (option u32)) (field "links" (list $link)) (field "warnings" (list string)) (field "image" (option $image))))
  (type $failure (variant (case "other-format" string) (case "unreadable" string)))
  (func $parse (param "content" (list u8)) (param "request" $request) (result (result $parsed (error $failure)))
    (canon lift (core func $core "parse") (memory (core memory $core "memory")) (realloc (core func $core "realloc"))))
  (instance $document
    (export "request" (type $request)) (export "link" (type $link)) (export "image" (type $image))
    (export "parsed" (type $parsed)) (export "failure" (type $failure)) (export "parse" (func $parse)))
  (export "cofferdam:parser/document@1.0.0" (instance $document)))"#
    ))
    .unwrap()
}
