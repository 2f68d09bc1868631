//! Layouts that the test writes, sound and otherwise.
#![allow(missing_docs)]

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use arc_images::{Adding, Digest, Error, Image, Reference, Store};
use serde_json::{Value, json};
use tar::EntryType::{self, Char, Directory, Link, Regular, Symlink};
use tempfile::TempDir;

/// A kind, a path, and the content or the target.
type Item<'a> = (EntryType, &'a str, &'a str);

struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        let scene = Self(TempDir::new().unwrap());
        fs::create_dir_all(scene.path("layout/blobs/sha256")).unwrap();
        fs::create_dir(scene.path("outside")).unwrap();
        fs::write(scene.path("outside/file"), "the host's").unwrap();
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn blob(&self, kind: &str, bytes: &[u8]) -> Value {
        let digest = Digest::of(bytes);
        fs::write(self.path("layout/blobs/sha256").join(digest.hex()), bytes).unwrap();
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len()})
    }

    fn write(&self, layers: &[Vec<u8>], architecture: &str) {
        let ids: Vec<Digest> = layers.iter().map(|layer| Digest::of(layer)).collect();
        let config = json!({"os": "linux", "architecture": architecture, "config": {"Env": ["A=1"]}, "rootfs": {"diff_ids": ids}});
        let layers: Vec<Value> =
            layers.iter().map(|layer| self.blob("layer.v1.tar", layer)).collect();
        let manifest = json!({"config": self.blob("config.v1+json", config.to_string().as_bytes()), "layers": layers});
        let index =
            json!({"manifests": [self.blob("manifest.v1+json", manifest.to_string().as_bytes())]});
        fs::write(self.path("layout/index.json"), index.to_string()).unwrap();
    }

    fn store(&self) -> Store {
        Store::at(self.path("store"))
    }

    fn load(&self) -> Result<Image, Error> {
        let top = self.path("").metadata().unwrap();
        let how = Adding {
            pinned: None,
            named: true,
            owner: (top.uid(), top.gid()),
            progress: &mut drop,
        };
        self.store().add(&Reference::Layout(self.path("layout")), how, None)
    }

    fn add(&self, layers: &[&[Item<'_>]]) -> Result<Image, Error> {
        self.write(
            &layers.iter().map(|items| tar(items)).collect::<Vec<_>>(),
            std::env::consts::ARCH,
        );
        self.load()
    }
}

/// The names go in as they are, past the library's own checks.
fn tar(items: &[Item<'_>]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, path, text) in items {
        let (mut header, content) =
            (tar::Header::new_gnu(), if *kind == Regular { *text } else { "" });
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(if *kind == Regular { "" } else { text }).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o4755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn layers_are_shared_and_keep_their_whiteouts_but_no_device_or_set_id_bit() {
    let scene = Scene::new();
    let base: &[Item<'_>] = &[(Regular, "d/old", "1"), (Regular, "gone", "2"), (Char, "null", "")];
    let first = scene.add(&[base]).unwrap();
    let second =
        scene.add(&[base, &[(Regular, ".wh.gone", ""), (Regular, "d/.wh..wh..opq", "")]]).unwrap();
    assert_eq!((&first.layers[0], second.env["A"].as_str()), (&second.layers[0], "1"));
    let [lower, upper] = &second.layers[..] else { panic!("{second:?}") };
    assert_eq!(lower.join("gone").metadata().unwrap().mode() & 0o7777, 0o755);
    assert!(!lower.join("null").exists());
    assert!(upper.join("gone").metadata().unwrap().file_type().is_char_device());
    assert!(rustix::fs::getxattr(upper.join("d"), "user.overlay.opaque", &mut [0; 1]).is_ok());

    scene.store().remove(&[second.digest]).unwrap();
    assert_eq!((lower.exists(), upper.exists()), (true, false));
}

#[test]
fn no_layer_reaches_outside_its_image() {
    let scene = Scene::new();
    let (folder, file) = (
        scene.path("outside").display().to_string(),
        scene.path("outside/file").display().to_string(),
    );
    let hostile: [&[Item<'_>]; 7] = [
        &[(Regular, "../../../../outside/file", "x")],
        &[(Symlink, "out", &folder), (Regular, "out/file", "x")],
        &[(Symlink, "out", &folder), (Regular, "out/.wh.file", "")],
        &[(Symlink, "out", &folder), (Link, "in", "out/file")],
        &[(Link, "in", "../../../../outside/file")],
        &[(Link, "in", &file)],
        &[(Regular, "d/.wh...", "")],
    ];
    for items in hostile {
        assert!(matches!(scene.add(&[items]), Err(Error::Corrupt(_))), "{items:?}");
    }
    assert_eq!(scene.store().list().unwrap(), []);
    // These replace the link, and do not follow it.
    scene
        .add(&[&[
            (Symlink, "f", &file),
            (Regular, "f", "x"),
            (Symlink, "d", &folder),
            (Directory, "d", ""),
        ]])
        .unwrap();
    scene.add(&[&[(Symlink, "out", &folder)], &[(Regular, "out/file", "x")]]).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "the host's");
    assert_eq!(
        (fs::read_dir(&folder).unwrap().count(), fs::metadata(&file).unwrap().nlink()),
        (1, 1)
    );
}

#[test]
fn a_corrupt_layer_and_another_architecture_are_named() {
    let (scene, layer) = (Scene::new(), tar(&[(Regular, "f", &"x".repeat(2000))]));
    let said = || scene.load().unwrap_err().to_string();
    scene.write(std::slice::from_ref(&layer), "s390x");
    assert!(said().contains("it is for linux/s390x"));
    scene.write(&[layer[..1000].to_vec()], std::env::consts::ARCH);
    assert!(said().contains("corrupt"));
    scene.write(std::slice::from_ref(&layer), std::env::consts::ARCH);
    let blob = scene.path("layout/blobs/sha256").join(Digest::of(&layer).hex());
    fs::write(blob, [b"g", &layer[1..]].concat()).unwrap();
    assert!(said().contains("has the digest"));
    assert_eq!(scene.store().list().unwrap(), []);
}

#[test]
fn an_image_is_found_in_each_index_that_docker_saves() {
    let scene = Scene::new();
    let image = scene.add(&[&[(Regular, "f", "1")]]).unwrap();
    let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let path = scene.path("layout/index.json");
    let mut attestation = scene.blob("manifest.v1+json", b"{}");
    attestation["annotations"] = json!({"io.containerd.manifest.subject": image.digest});
    let attested = json!({"manifests": [attestation, read(path.clone())["manifests"][0]]});
    fs::write(&path, attested.to_string()).unwrap();
    assert_eq!(scene.load().unwrap().digest, image.digest);

    let manifest = read(scene.path("layout/blobs/sha256").join(image.digest.hex()));
    let [config, layer] = [&manifest["config"], &manifest["layers"][0]]
        .map(|blob| format!("blobs/{}", blob["digest"].as_str().unwrap().replace(':', "/")));
    let saved = json!([{"Config": config, "RepoTags": null, "Layers": [layer]}]);
    fs::write(scene.path("layout/manifest.json"), saved.to_string()).unwrap();
    fs::write(&path, r#"{"schemaVersion":2,"manifests":null}"#).unwrap();
    assert_eq!(scene.load().unwrap().layers, image.layers);
}
