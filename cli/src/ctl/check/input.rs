//! Reads what `kubectl apply -f` takes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::finding::{Findings, Place};

/// One object of the input, with the members of Lists taken singly.
pub(super) struct Document {
    pub(super) place: Place,
    pub(super) value: Value,
    /// Its file was not named, but found in a folder.
    pub(super) is_in_folder: bool,
}

impl Document {
    pub(super) fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }
}

/// Reads files, folders and `-`. Text that does not parse is a finding, not an error.
pub(super) fn read(
    paths: &[PathBuf],
    recursive: bool,
    found: &mut Findings,
) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            documents.extend(parse("<stdin>", &load(io::stdin()).context("<stdin>")?, found));
            continue;
        }
        let files = if path.is_dir() { manifests_in(path, recursive)? } else { vec![path.clone()] };
        ensure!(
            !files.is_empty(),
            "{} holds no .yaml, .yml or .json file{}",
            path.display(),
            if recursive { "" } else { "; add -R to read the folders in it" }
        );
        for file in files {
            let name = file.display().to_string();
            let bytes = File::open(&file).map_err(Into::into).and_then(load);
            let parsed = parse(&name, &bytes.with_context(|| name.clone())?, found).into_iter();
            documents.extend(parsed.map(|it| Document { is_in_folder: file != *path, ..it }));
        }
    }
    ensure!(
        paths.is_empty() || !documents.is_empty() || !found.0.is_empty(),
        "the input holds no object"
    );
    Ok(documents)
}

fn manifests_in(folder: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            if recursive {
                files.extend(manifests_in(&path, true)?);
            }
        } else if path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json")
        {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn load(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_MIB << 20, "is larger than {MAX_MIB} MiB; split it");
    Ok(bytes)
}

/// A no-break space looks like a space, and to YAML it is a letter. It is named where it changes
/// what the text means, since any other message would make no sense to the reader.
fn parse(file: &str, bytes: &[u8], found: &mut Findings) -> Vec<Document> {
    let text = str::from_utf8(bytes).unwrap_or_default();
    let misplaced = text.lines().zip(1..).filter(|(line, _)| has_misplaced_space(line));
    let lines = Vec::from_iter(misplaced.map(|(_, number)| number));
    if lines.is_empty() {
        return parse_as_is(file, bytes, found);
    }
    let mut complaints = Findings::default();
    let as_is = parse_as_is(file, bytes, &mut complaints);
    let mended = parse_as_is(file, text.replace(NO_BREAK_SPACE, " ").as_bytes(), found);
    let shapes = |all: &[Document]| Vec::from_iter(all.iter().map(|it| shape(&it.value)));
    if complaints.0.is_empty() && shapes(&as_is) == shapes(&mended) {
        return as_is;
    }
    for line in lines.into_iter().take(MOST_SPACES) {
        let place = Place { file: Some(file.into()), line: Some(line), object: None };
        let message = "has a no-break space (U+00A0), as text copied from a web page may; type a plain space there";
        found.error(&place, "", "Syntax", message);
    }
    mended
}

/// In the indentation, after a list's dash, or beside the colon of a key.
fn has_misplaced_space(line: &str) -> bool {
    let content = line.trim_start_matches([' ', '-']);
    let is_by_colon = [[':', NO_BREAK_SPACE], [NO_BREAK_SPACE, ':']].map(String::from_iter);
    !content.starts_with('#')
        && (content.starts_with(NO_BREAK_SPACE)
            || is_by_colon.iter().any(|it| content.contains(it)))
}

/// The keys and the lists of a value, without its scalars.
fn shape(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), shape(it))).collect(),
        Value::Array(items) => items.iter().map(shape).collect(),
        _ => Value::Null,
    }
}

fn parse_as_is(file: &str, bytes: &[u8], found: &mut Findings) -> Vec<Document> {
    let place = |line| Place { file: Some(file.into()), line, object: None };
    let mut documents = Vec::new();
    // JSON objects may follow one another with no separator, which YAML does not allow.
    let json = serde_json::Deserializer::from_slice(bytes).into_iter();
    if let Ok(values @ [_, _, ..]) = json.collect::<Result<Vec<Value>, _>>().as_deref() {
        values.iter().for_each(|value| unwrap(place(None), value.clone(), &mut documents));
        return documents;
    }
    let options = serde_saphyr::options! {
        // The lines around an error may hold a password.
        with_snippet: false,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! { max_nodes: 4_000_000, max_events: 8_000_000 },
    };
    for result in serde_saphyr::read_with_options::<_, Spanned<Value>>(&mut &*bytes, options) {
        match result {
            Ok(one) => unwrap(place(Some(one.referenced.line())), one.value, &mut documents),
            Err(serde_saphyr::Error::IOError { .. }) => {
                found.error(&place(None), "", "Syntax", "is not UTF-8 text; save it as UTF-8");
            }
            Err(error) => {
                let line = error.location().map(|location| location.line());
                let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                found.error(&place(line), "", "Syntax", message);
            }
        }
    }
    documents
}

fn unwrap(place: Place, mut value: Value, documents: &mut Vec<Document>) {
    if value.is_null() {
        return;
    }
    let kind = value["kind"].as_str().unwrap_or_default().to_owned();
    match value.get_mut("items") {
        Some(Value::Array(items)) if kind.ends_with("List") => {
            for mut item in std::mem::take(items) {
                // The members of a typed list may leave their type out.
                if let Some(fields) = item.as_object_mut().filter(|_| kind != "List") {
                    fields.entry("kind").or_insert(kind.trim_end_matches("List").into());
                    fields.entry("apiVersion").or_insert(value["apiVersion"].clone());
                }
                unwrap(place.clone(), item, documents);
            }
        }
        _ => {
            let object = value["metadata"]["name"].as_str().map(|name| format!("{kind} {name}"));
            let object = object.or(Some(kind)).map(|text| text.trim().to_owned());
            let place = Place { object: object.filter(|text| !text.is_empty()), ..place };
            documents.push(Document { place, value, is_in_folder: false });
        }
    }
}

const NO_BREAK_SPACE: char = '\u{a0}';
const MOST_SPACES: usize = 10;
const MAX_MIB: u64 = 32;
