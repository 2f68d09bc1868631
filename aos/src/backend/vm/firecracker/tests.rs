use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::*;
use crate::backend::scratch::Scratch;

/// Names `src/firecracker/swagger/firecracker.yaml` of Firecracker's sources.
const VARIABLE: &str = "FIRECRACKER_OPENAPI";
const ACCEPTED: &str = "HTTP/1.1 204 \r\nServer: Firecracker API\r\nConnection: keep-alive\r\n\r\n";

/// Starts a machine through a server that always gives `response`. Returns each request's method,
/// path and body too.
fn converse(response: &str) -> (io::Result<()>, Vec<(String, String, Value)>) {
    let (client, server) = UnixStream::pair().unwrap();
    let shape =
        Shape { mebibytes: 256, cores: 32, limits: Vec::new(), patience: Duration::from_secs(60) };
    let client = std::thread::spawn(move || api::start(&client, Path::new("/k/vmlinux"), &shape));
    let (mut reader, mut requests) = (BufReader::new(&server), Vec::new());
    loop {
        let lines = (&mut reader).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(first) = head.first() else { return (client.join().unwrap(), requests) };
        let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
        let body = serde_json::from_reader((&mut reader).take(length.parse().unwrap())).unwrap();
        let words: Vec<_> = first.split(' ').collect();
        requests.push((words[0].to_lowercase(), words[1].to_owned(), body));
        (&server).write_all(response.as_bytes()).unwrap();
    }
}

/// Panics unless `value` fits `schema`. A key that the schema does not name is an error too.
fn check(api: &Value, schema: &Value, value: &Value) {
    if let Some(reference) = schema["$ref"].as_str() {
        return check(api, api.pointer(&reference[1..]).unwrap(), value);
    }
    let fits = match schema["type"].as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.as_i64().is_some_and(|number| {
            let bound = |name: &str| schema[name].as_i64().unwrap_or(number);
            (bound("minimum")..=bound("maximum")).contains(&number)
        }),
        Some("object") => {
            for (key, value) in value.as_object().unwrap() {
                check(api, &schema["properties"][key], value);
            }
            let mut required = schema["required"].as_array().into_iter().flatten();
            required.all(|key| value.get(key.as_str().unwrap()).is_some())
        }
        _ => false,
    };
    let is_listed = schema["enum"].as_array().is_none_or(|allowed| allowed.contains(value));
    assert!(fits && is_listed, "{value} does not fit {schema}");
}

#[test]
fn every_request_is_in_the_published_api() {
    let Some(file) = std::env::var_os(VARIABLE) else {
        // Unlike `eprintln!`, this is not captured.
        let notice = "NOT TESTED: Firecracker's requests against its OpenAPI file. Name that in";
        return writeln!(io::stderr(), "\n{notice} {VARIABLE}").unwrap();
    };
    let script = "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1])), sys.stdout)";
    let read = Command::new("python3").args(["-c", script]).arg(file).output().unwrap();
    assert!(read.status.success(), "{}", String::from_utf8_lossy(&read.stderr));
    let api: Value = serde_json::from_slice(&read.stdout).unwrap();

    let (_, requests) = converse(ACCEPTED);
    assert_eq!(requests.len(), 4);
    for (method, path, body) in requests {
        let operation = &api["paths"][&path][&method];
        assert!(operation["responses"].get("204").is_some(), "{method} {path}");
        let [parameter] = operation["parameters"].as_array().unwrap().as_slice() else {
            panic!("{path} takes more than a body");
        };
        check(&api, &parameter["schema"], &body);
    }
}

#[test]
fn a_machine_has_no_drive_or_network_card_and_starts_last() {
    let (result, requests) = converse(ACCEPTED);
    result.unwrap();
    let paths: Vec<_> = requests.iter().map(|(_, path, _)| path).collect();
    assert_eq!(paths, ["/machine-config", "/boot-source", "/vsock", "/actions"]);
}

#[test]
fn a_refusal_ends_the_start_and_is_quoted() {
    let body = r#"{"fault_message": "no\nroom"}"#;
    let (result, requests) =
        converse(&format!("HTTP/1.1 400 \r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    assert_eq!(result.unwrap_err().to_string(), "it refused PUT /machine-config: no room");
    assert_eq!(requests.len(), 1);
}

#[test]
fn a_stand_in_finds_its_files_its_console_and_the_way_back_from_its_jail() {
    let scratch = Scratch::near(&std::env::temp_dir().canonicalize().unwrap()).unwrap();
    let mut plan = scratch.plan().unwrap();
    // A machine with no `/dev/kvm` could not show it.
    plan.outfit.accel = Accel::Tcg;
    let [program, path] =
        [(PROGRAM, include_str!("stand_in.py")), ("vmlinux", "kernel")].map(|(name, text)| {
            let path = plan.session.join(name.to_uppercase());
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
            path
        });
    let (shape, kernel) = (Shape::of(&plan).unwrap(), Kernel { path, is_unpacked: true });
    for _ in 0..2 {
        let launched = launch(&plan, &shape, &program, &kernel).unwrap();
        assert_eq!(io::read_to_string(&launched.stream).unwrap(), "kernel070701");
        assert_eq!(io::read_to_string(&launched.console).unwrap(), "booting\n");
    }

    fs::write(&program, "#!/bin/sh\necho no way >&2; exit 3").unwrap();
    let refusal = launch(&plan, &shape, &program, &kernel).err().unwrap();
    assert!(refusal.cause.contains("status 3: no way"), "{refusal}");
}
