//! The sandbox API's routes for folders and names.

use arc_aos::Error;
use arc_guest::files::{Entry, Report};
use arc_owner::Computer;
use axum::Json;
use rustix::fs::FileType;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Visitor, in_sandbox};
use super::errand::garbled;
use crate::failure::Answer;

/// The deepest that a list or a watch goes.
pub(super) const MAX_DEPTH: u32 = 64;
/// The most JSON in a list.
const MAX_LIST: usize = 16 << 20;

#[derive(Deserialize)]
pub(super) struct Place {
    #[serde(default)]
    path: String,
    #[serde(default)]
    depth: u32,
}

#[derive(Deserialize)]
pub(super) struct Move {
    source: String,
    destination: String,
}

pub(super) async fn stat(visitor: Visitor, Json(place): Json<Place>) -> Answer<Json<Value>> {
    let path = in_sandbox(&place.path)?;
    // The home is a link, and is described as the folder that it leads to.
    let slash = if path == Computer::E2B_HOME { "/" } else { "" };
    visitor.about_entry("stat", &(path + slash), None).await
}

pub(super) async fn make(visitor: Visitor, Json(place): Json<Place>) -> Answer<Json<Value>> {
    visitor.about_entry("make", &in_sandbox(&place.path)?, None).await
}

pub(super) async fn rename(visitor: Visitor, Json(paths): Json<Move>) -> Answer<Json<Value>> {
    let (from, to) = (in_sandbox(&paths.source)?, in_sandbox(&paths.destination)?);
    visitor.about_entry("move", &from, Some(&to)).await
}

pub(super) async fn remove(visitor: Visitor, Json(place): Json<Place>) -> Answer<Json<Value>> {
    let path = in_sandbox(&place.path)?;
    if path == Computer::E2B_HOME || path.ends_with("/..") {
        return Err(Error::input("neither the home folder nor `..` can be removed").into());
    }
    visitor.errand("remove", &path, None).await?.finish().await.map(|()| Json(json!({})))
}

pub(super) async fn list(
    visitor: Visitor,
    Json(place): Json<Place>,
) -> Answer<([(&'static str, &'static str); 1], String)> {
    let (path, depth) = (in_sandbox(&place.path)?, place.depth.clamp(1, MAX_DEPTH).to_string());
    let mut errand = visitor.errand("list", &path, Some(&depth)).await?;
    // As text, an entry takes a fraction of the memory.
    let (mut entries, mut size) = (Vec::new(), 0);
    while let Some(report) = errand.report().await? {
        let Report::Entry(entry) = report else { return Err(garbled()) };
        let json = visitor.describe(&entry).to_string();
        size += json.len();
        if size > MAX_LIST {
            let error = Error::input(format!("the list of {path} is over {MAX_LIST} bytes"));
            return Err(error.fix("list a part of it, or to a smaller depth").into());
        }
        entries.push((entry.path, json));
    }
    entries.sort();
    let entries: Vec<String> = entries.into_iter().map(|(_, json)| json).collect();
    Ok((
        [("content-type", "application/json")],
        format!(r#"{{"entries":[{}]}}"#, entries.join(",")),
    ))
}

pub(super) fn last_name(path: &str) -> &str {
    path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/")
}

impl Visitor {
    async fn about_entry(&self, verb: &str, path: &str, to: Option<&str>) -> Answer<Json<Value>> {
        let mut errand = self.errand(verb, path, to).await?;
        let entry = errand.entry().await?;
        errand.finish().await.map(|()| Json(json!({"entry": self.describe(&entry)})))
    }

    fn describe(&self, entry: &Entry) -> Value {
        let Entry { path, mode, size, owners, modified: [seconds, nanoseconds], target } = entry;
        let (kind, letter) = match FileType::from_raw_mode(*mode) {
            FileType::Directory => ("FILE_TYPE_DIRECTORY", 'd'),
            FileType::Symlink => ("FILE_TYPE_SYMLINK", 'L'),
            _ => ("FILE_TYPE_FILE", '-'),
        };
        let bits = "rwxrwxrwx".chars().zip((0..9).rev());
        let rights = bits.map(|(right, bit)| if mode >> bit & 1 == 1 { right } else { '-' });
        let [owner, group] = owners.map(|id| match id {
            None => self.sandbox.computer.e2b_user().into(),
            Some(0) => "root".into(),
            Some(id) => id.to_string(),
        });
        // The SDKs fail on a whole list for one time that they cannot hold.
        let time = jiff::Timestamp::new((*seconds).max(0), (*nanoseconds).try_into().unwrap_or(0));
        json!({
            "name": last_name(path),
            "path": path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path),
            "type": kind,
            "size": size.min(&(i64::MAX as u64)).to_string(),
            "mode": mode & 0o777,
            "permissions": std::iter::once(letter).chain(rights).collect::<String>(),
            "owner": owner,
            "group": group,
            "modifiedTime": time.unwrap_or_default(),
            "isSymlink": target.is_some(),
            "symlinkTarget": target,
        })
    }
}
