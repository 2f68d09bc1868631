//! A session sleeps when it waits, and not while it is busy.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use super::{COUNTER, ask, messages, reaches, set_agent, with_agent};
use crate::lab::{Lab, eventually};

/// Checks that a session whose times are far shorter than this wait is still up.
#[track_caller]
fn stays_up(lab: &Lab) {
    std::thread::sleep(Duration::from_millis(700));
    assert_eq!(lab.show()["state"], "running");
}

#[test]
fn a_waiting_agent_is_paused_and_then_stopped() {
    let lab = with_agent("command", COUNTER);
    lab.arc("set c --pause-after 50ms --sleep-after never").ok();
    for reply in ["1 a", "2 a"] {
        assert_eq!(ask(&lab, "a").ok(), reply);
        reaches(&lab, "paused");
    }
    lab.arc("set c --sleep-after 200ms").ok();
    for reply in ["3 a", "1 a"] {
        assert_eq!(ask(&lab, "a").ok(), reply);
        reaches(&lab, "stopped");
    }
    lab.verify();
}

#[test]
fn only_an_agent_that_says_so_is_idle() {
    let script = "until [ -e /world/p/go ]; do sleep 0.1; done; while arc idle; do arc recv; arc reply ok; done";
    let lab = with_agent("command", script);
    lab.arc("start c").ok();
    (0..2).for_each(|_| stays_up(&lab));
    lab.write("go", "");
    reaches(&lab, "stopped");
    assert_eq!(ask(&lab, "again").ok(), "ok");
    reaches(&lab, "stopped");
}

#[test]
fn an_alarm_ends_an_idle_and_outlasts_a_stop() {
    let lab =
        with_agent("command", "arc idle --wake-in 3s; echo >/world/p/woke; arc idle --wake-in 1h");
    lab.host("arc set c --pause-after 1500ms --sleep-after never; arc start c").ok();
    eventually("it goes on", || lab.path("woke").exists());
    reaches(&lab, "paused");
    lab.arc("stop c").ok();
    assert!(lab.read("../arc/computers/c/sessions/main/alarm.json").contains("time"));

    lab.host("arc set c --command ''").ok();
    set_agent(
        &lab,
        "on-message",
        "[ $ARC_MESSAGE_SENDER = alarm ] || arc idle --wake-in 100ms; echo ok",
    );
    assert_eq!(ask(&lab, "later").ok(), "ok");
    eventually("it is sent a message", || {
        messages(&lab)
            .last()
            .is_some_and(|last| last["sender"] == "alarm" && last["reply"] == "ok\n")
    });
    assert!(!lab.path("../arc/computers/c/sessions/main/alarm.json").exists());
}

#[test]
fn a_client_a_message_or_a_request_keeps_it_up() {
    let (lab, listener) =
        (with_agent("command", "sleep 600"), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    lab.arc(&format!("mount c /api http://api.test --connect-to {address}")).ok();
    lab.arc("set c --sleep-after 100ms").ok();

    let mut shell = lab.shell("c");
    lab.arc("start c").ok();
    shell.ask("arc idle; curl -s api.test >/dev/null 2>&1 &");
    let (mut request, _) = listener.accept().unwrap();
    shell.end();
    stays_up(&lab);
    let mut shell = lab.shell("c");
    request.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
    stays_up(&lab);
    shell.end();
    reaches(&lab, "stopped");

    lab.write(
        "agent.sh",
        "arc recv; until [ -e /world/p/go ]; do sleep 0.3; done; arc reply ok; sleep 600",
    );
    lab.arc("send c work").ok();
    stays_up(&lab);
    lab.write("go", "");
    reaches(&lab, "stopped");
    assert_eq!(messages(&lab)[0]["reply"], "ok");
}

#[test]
fn a_connection_resumes_it_and_keeps_it_up() {
    let lab = with_agent("command", "exec python3 -m http.server 8000 --bind 127.0.0.1");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    lab.arc("set c --pause-after 100ms").ok();
    lab.arc(&format!("run c --detach -p 8000:{port}")).ok();
    let get = || lab.host(&format!("curl -fs http://127.0.0.1:{port}/")).status == 0;
    eventually("it serves", get);
    reaches(&lab, "paused");
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    reaches(&lab, "running");
    stays_up(&lab);
    connection.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(BufReader::new(connection).lines().next().unwrap().unwrap().contains("200"));
    reaches(&lab, "paused");
}

#[test]
fn a_machine_hibernates_in_recv_or_idle_and_keeps_its_memory() {
    let Some(lab) = crate::vm::emulated("--sleep-after 300ms") else { return };
    lab.arc("mount c /p .").ok();
    let script = r#"while text=$(arc recv); do n=$((n + 1)); arc reply "$n $text"; [ $text = a ] || arc idle || exit; done"#;
    set_agent(&lab, "command", script);
    for (text, reply) in [("a", "1 a"), ("b", "2 b"), ("c", "3 c")] {
        assert_eq!(ask(&lab, text).ok(), reply);
        reaches(&lab, "hibernated");
    }
    assert_eq!(lab.log("--action run.start").len(), 1);
    lab.verify();
}

#[test]
fn an_agent_under_gvisor_is_woken_too() {
    let Some(_) = crate::tools::from_system("runsc") else { return };
    let lab = with_agent("command", "arc recv; arc reply ok; arc idle");
    lab.arc("set c --backend gvisor").ok();
    assert_eq!(ask(&lab, "a").ok(), "ok");
    reaches(&lab, "stopped");
}

#[test]
fn a_command_stays_idle_while_the_handler_works() {
    let lab = with_agent("command", "while arc idle; do echo >>/world/p/turns; done");
    lab.write("turns", "");
    lab.host("arc set c --on-message 'sleep 1' --sleep-after never").ok();
    ask(&lab, "work").ok();
    assert!(lab.read("turns").len() <= 2);
}
