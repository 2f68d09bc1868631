//! How connections carry bytes, stall and end.

use std::io::ErrorKind;

use arc_guest::net::MAX_STREAMS;

use super::*;

const DIAL: &str = "exec 3<>/dev/tcp/a.any.test/1";

#[test]
fn every_byte_goes_both_ways_past_a_stalled_stream() {
    in_sandbox(async |scene| {
        let _stalled = scene.run(&format!("{DIAL}; cat /dev/zero >&3"));
        let mut stalled = scene.accept().await;
        let fill = async {
            loop {
                stalled.write_all(&[0; 4096]).await.unwrap();
            }
        };
        let echo = async {
            let script = "head -c 20M /dev/urandom >sent; cat sent >&3 & cmp sent - <&3";
            let client = scene.sh(&format!("{DIAL}; {script}"));
            let (reader, mut writer) = tokio::io::split(scene.accept().await);
            tokio::io::copy(&mut reader.take(20 << 20), &mut writer).await.unwrap();
            writer.shutdown().await.unwrap();
            drop(writer);
            client.await
        };
        tokio::select! { _ = echo => (), never = fill => never }
    });
}

#[test]
fn each_side_can_end_and_still_read() {
    const CLIENT: &str = r#"python3 -c 'if 1:
        import socket
        s = socket.create_connection(("a.any.test", 1))
        s.sendall(b"question")
        s.shutdown(socket.SHUT_WR)
        print(s.makefile().read())'"#;
    in_sandbox(async |scene| {
        let client = scene.sh(&format!("{DIAL}; cat <&3; echo -n after >&3"));
        let (mut stream, mut heard) = (scene.accept().await, String::new());
        stream.shutdown().await.unwrap();
        stream.read_to_string(&mut heard).await.unwrap();
        assert_eq!((client.await.as_str(), heard.as_str()), ("", "after"));

        if scene.has("python3").await {
            let client = scene.sh(CLIENT);
            let mut stream = scene.accept().await;
            assert_eq!(stream.read_to_string(&mut heard).await.unwrap(), 8);
            stream.write_all(b"answer").await.unwrap();
            stream.shutdown().await.unwrap();
            assert_eq!(client.await, "answer");
        }
    });
}

#[test]
fn a_cut_is_never_taken_for_an_end() {
    in_sandbox(async |scene| {
        let client = scene.run(&format!("{DIAL}; cat <&3"));
        scene.accept().await.write_all(b"half").await.unwrap();
        let (status, printed) = client.await;
        assert!(status != 0 && printed.contains("half") && printed.contains("reset"), "{printed}");

        // Closing a socket with bytes unread resets it.
        let client = scene.sh(&format!("{DIAL}; read -rn1 <&3"));
        let mut stream = scene.accept().await;
        stream.write_all(b"unread").await.unwrap();
        client.await;
        assert_eq!(stream.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(stream.write_u8(0).await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn one_connection_too_many_is_reset_and_the_rest_carry_on() {
    in_sandbox(async |scene| {
        scene.grant(&[("192.0.2.1", 1)]).await;
        let client = scene.sh(&format!(
            "for i in {{1..{MAX_STREAMS}}}; do exec {{last}}<>/dev/tcp/192.0.2.1/1; done
            if cat </dev/tcp/192.0.2.1/1; then exit 1; fi 2>&-
            echo >&$last; cat <&$last"
        ));
        let mut streams = Vec::new();
        while streams.len() < MAX_STREAMS {
            streams.push(scene.accept().await);
        }
        let mut last = streams.pop().unwrap();
        last.read_u8().await.unwrap();
        last.write_all(b"served").await.unwrap();
        last.shutdown().await.unwrap();
        assert_eq!(client.await, "served");
        drop((last, streams));
        let again = "for i in {1..300}; do read -r line </dev/tcp/192.0.2.1/1; done";
        scene.echoed(again).await;
    });
}
