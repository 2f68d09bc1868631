//! `arc why` explains a file or an entry.

use serde_json::json;

use super::{CALL, MESSAGE, model, mounted};

#[test]
fn a_changed_file_names_its_grant_command_model_inputs_and_cost() {
    let (lab, _) = mounted(&model(), "--allow write --keep");
    lab.write("task", "fix it");
    lab.write("later", "");
    let grant = lab.arc("mount c /p . --allow write --purpose repairs --keep").ok();
    lab.run("c", "cat later").ok();
    let script =
        format!("cat task; {CALL}; {CALL}; echo fixed >tmp; mv tmp out; cat out later; {CALL}");
    lab.run("c", &script).ok();

    let why = lab.arc("why c /p/out --json").json();
    assert_eq!(
        (&why["on_behalf_of"], &why["verified"]),
        (&lab.arc("id").ok().into(), &true.into())
    );
    assert_eq!(
        (&why["permitted_by"][0]["grant"], &why["permitted_by"][0]["purpose"]),
        (&grant.into(), &"repairs".into())
    );
    let by = &why["produced_by"];
    assert_eq!((&by["command"], &by["image"]), (&json!(["bash", "-ec", script]), &"host".into()));
    assert_eq!(
        (&by["models"][0]["model"], &by["models"][0]["tokens"], &why["cost"]["tokens"]),
        (&"scripted-1".into(), &240.into(), &240.into())
    );
    let inputs: Vec<_> =
        by["inputs"].as_array().unwrap().iter().map(|input| &input["path"]).collect();
    assert_eq!(inputs, ["/p/task", "/api/v1/messages", "/api/v1/messages"]);
    assert_eq!(
        why["left_boundary"]
            .as_array()
            .unwrap()
            .iter()
            .map(|sent| &sent["host"])
            .collect::<Vec<_>>(),
        ["api.test"; 2]
    );
    assert_eq!(lab.arc(&format!("why c {} --json", why["entry"]["began"])).json(), why);

    assert_eq!(
        lab.host(
            "arc prove c -o ../proof; ARC_HOME=/nowhere arc why --proof ../proof /p/out --json"
        )
        .json(),
        why
    );
    lab.host("sed -i s/scripted-1/scripted-2/ ../proof; arc why --proof ../proof /p/out")
        .fails(3, "entry");

    let screen = lab.arc("why c /p/out").ok();
    assert!(screen.lines().count() <= 24, "{screen}");
    for wanted in ["repairs", "scripted-1: 2 calls, 240 tokens", "/p/task", "api.test: 2 POST"] {
        assert!(screen.contains(wanted), "no {wanted:?} in {screen}");
    }
    let payloads = lab.arc("why c /p/out --payloads").ok();
    assert!(
        ["  fix it", "POST http://api.test/v1/messages", r#""max_tokens":100"#, MESSAGE]
            .iter()
            .all(|kept| payloads.contains(kept)),
        "{payloads}"
    );
}

#[test]
fn every_entry_has_an_answer_and_nothing_else_has() {
    let (lab, _) = mounted(&model(), "");
    lab.run("c --write .", "echo x >f; curl -s api.test -d x; curl -s api.test").ok();
    let size = lab.show()["log"]["size"].as_u64().unwrap();
    for seq in 0..size {
        assert!(lab.arc(&format!("why c {seq}")).ok().contains("on behalf of"));
    }
    let why = lab.arc("why c /project/f --json --payloads").json();
    assert_eq!(
        (&why["left_boundary"], &why["permitted_by"][0]["path"]),
        (&json!([]), &"/project".into())
    );
    assert!(!lab.home().join("computers/c/kept").exists());
    lab.arc(&format!("why c {size}")).fails(2, "no entry");
    lab.arc("why c /project/g").fails(2, "no entry");
}
