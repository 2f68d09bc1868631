//! The chart and the controller, against a real API server, etcd and controller manager.
//!
//! `kubelet.py` stands in for a kubelet: it runs each pod's command as a process on this machine.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Fleet;
use crate::lab::{ARC, Done, eventually, signal};
use crate::tools::{from_conda, tool};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

struct Cluster<'a> {
    fleet: &'a Fleet,
    programs: PathBuf,
    /// In the order in which they were started.
    processes: Vec<Child>,
}

impl<'a> Cluster<'a> {
    fn start(fleet: &'a Fleet) -> Option<Self> {
        tool(&format!("{ARC}-controller"))?;
        let programs = from_conda("kubernetes", "kube-apiserver")?.parent()?.to_owned();
        let mut cluster = Self { fleet, programs, processes: Vec::new() };
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [etcd, peer, api] = listeners.map(|listener| listener.local_addr().unwrap().port());
        fleet.lab.host("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout api.key -out api.pem \
            -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE").ok();
        fleet.lab.write("tokens.csv", "made-up,admin,1,system:masters\n");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": format!("https://127.0.0.1:{api}"),
                "certificate-authority": fleet.lab.path("api.pem")}}],
            "users": [{"name": "test", "user": {"token": "made-up"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "arc"}}],
        });
        fleet.lab.write("kubeconfig", config.to_string());
        cluster.spawn("etcd", &format!(
            "etcd --data-dir etcd --listen-client-urls http://127.0.0.1:{etcd} --advertise-client-urls http://127.0.0.1:{etcd} \
            --listen-peer-urls http://127.0.0.1:{peer} --initial-advertise-peer-urls http://127.0.0.1:{peer} \
            --initial-cluster default=http://127.0.0.1:{peer}"
        ));
        cluster.spawn("api", &format!(
            "kube-apiserver --etcd-servers http://127.0.0.1:{etcd} --bind-address 127.0.0.1 --secure-port {api} \
            --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
            --tls-cert-file api.pem --tls-private-key-file api.key --token-auth-file tokens.csv --authorization-mode RBAC \
            --service-account-key-file api.pem --service-account-signing-key-file api.key --service-account-issuer https://test.invalid \
            --enable-admission-plugins OwnerReferencesPermissionEnforcement"
        ));
        cluster.until(
            "the API server is up",
            "kubectl get --raw /readyz; kubectl create namespace arc",
        );
        cluster.spawn(
            "manager",
            "kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false \
            --controllers deployment,replicaset,garbagecollector,serviceaccount",
        );
        cluster.spawn("kubelet", &format!("python3 {ROOT}/tests/e2e/fleet/kubelet.py"));
        Some(cluster)
    }

    fn spawn(&mut self, name: &str, command: &str) {
        let mut shell = self.fleet.lab.command("bash");
        shell.args(["-c", &format!("{} exec {command} >{name}.log 2>&1", self.setting())]);
        self.processes.push(shell.stdout(Stdio::null()).spawn().unwrap());
    }

    fn run(&self, script: &str) -> Done {
        self.fleet.lab.host(&format!("{} {script}", self.setting()))
    }

    #[track_caller]
    fn until(&self, what: &str, script: &str) {
        eventually(what, || {
            std::thread::sleep(std::time::Duration::from_millis(300));
            self.run(script).status == 0
        });
    }

    fn apply(&self, name: &str, spec: &Value) {
        let resource = json!({"apiVersion": "arc.invalid/v1alpha1", "kind": "Computer", "metadata": {"name": name}, "spec": spec});
        self.run(&format!("echo '{resource}' | kubectl apply -f -")).ok();
    }

    /// Waits until a field of a resource's status has some text in it.
    #[track_caller]
    fn shows(&self, name: &str, field: &str, text: &str) {
        let look = format!(
            "kubectl get computer {name} -o jsonpath='{{.status.{field}}}' | grep -F '{text}'"
        );
        self.until(&format!("{name} shows {text}"), &look);
    }

    /// The names of the pods of one kind.
    fn pods(&self, component: &str) -> Vec<String> {
        let list = format!(
            "kubectl get pods -l app.kubernetes.io/component={component} -o jsonpath='{{.items[*].metadata.name}}'"
        );
        self.run(&list).ok().split_whitespace().map(String::from).collect()
    }

    /// Kills the one pod of a kind, as a failing machine would, and waits for it to be started anew.
    fn kill(&self, component: &str) {
        let [pod] = &self.pods(component)[..] else { panic!("there is not one {component}") };
        let starts = self.fleet.lab.read(&format!("pods/{pod}/starts"));
        self.fleet.lab.write(&format!("pods/{pod}/kill"), "");
        self.until("it starts anew", &format!("test $(cat pods/{pod}/starts) -gt {starts}"));
    }

    fn setting(&self) -> String {
        format!("export PATH=$PATH:{} KUBECONFIG=$PWD/kubeconfig;", self.programs.display())
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!(
                "{}",
                self.run(
                    "set +e; kubectl get computers,pods,events 2>&1; tail -n 5 *.log pods/*/log"
                )
                .out
            );
        }
        // The stand-in ends its pods.
        self.processes.last().into_iter().for_each(|last| signal(last.id(), Signal::TERM));
        self.processes.last_mut().map(Child::wait);
        self.processes.iter_mut().for_each(|process| drop((process.kill(), process.wait())));
    }
}

#[test]
fn an_awake_computer_has_one_pod_and_a_sleeping_one_none() {
    let Some(fleet) = Fleet::new() else { return };
    let Some(cluster) = Cluster::start(&fleet) else { return };
    let (lab, endpoint) = (&fleet.lab, &fleet.endpoint);
    let install = format!(
        "helm install arc {ROOT}/deploy/chart --set image=arc,url=https://arc.test,store=s3://shelf/f,front.replicas=1,computers.linger=2s"
    );
    cluster.run(&format!("{install} --dry-run")).fails(1, "a sandbox needs /dev/fuse");
    let six = cluster.run(&format!("{install},computers.privileged=true,ipv6=true --dry-run")).ok();
    assert!(six.contains("[$(POD_IP)]:742") && !six.contains("$(POD_IP):"), "{six}");
    let installed = cluster.run(&format!(
        "kubectl label namespace arc pod-security.kubernetes.io/warn=restricted
        kubectl create secret generic arc-host-keys --from-file ../keys/host
        kubectl create secret generic arc-store --from-literal AWS_ENDPOINT_URL={endpoint} \
            --from-literal AWS_ACCESS_KEY_ID=made-up --from-literal AWS_SECRET_ACCESS_KEY=made-up-secret
        {install},computers.fuseResource=devices.invalid/fuse"
    ));
    assert!(!installed.err.contains("PodSecurity"), "{}", installed.err);
    installed.ok();
    let may = |what| {
        cluster
            .run(&format!(
                "kubectl auth can-i {what} --as system:serviceaccount:arc:arc-controller"
            ))
            .out
    };
    assert_eq!(
        ["create pods", "get secrets", "create pods -n default", "update computers"]
            .map(may)
            .concat(),
        "yes\nno\nno\nno\n"
    );

    let owner = lab.arc("id").ok();
    cluster.until("the front answers", &format!("ARC_HOME=$(echo pods/arc-front-*/state/home); test -S $ARC_HOME/fleet/node.sock; arc token create --owner {owner} >key"));
    let front =
        "ARC_TOKEN=$(cat key); export ARC_TOKEN; URL=http://$(cat pods/arc-front-*/address):7420";
    let arc = |script: &str| lab.host(&format!("{front}; export ARC_HOST=$URL; {script}"));
    lab.host(
        "arc create c --on-message 'tee -a seen' --sleep-after 1s; arc run c -- touch brought",
    )
    .ok();
    eventually("the front listens", || arc("arc ls").status == 0);
    lab.host(&format!("{front}; arc move c --to $URL")).ok();

    let with = |more: Value| {
        let mut spec = json!({"owner": owner, "computer": "c"});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        spec
    };
    for (wrong, field) in [
        (json!({"power": "On"}), "spec.power"),
        (json!({"owner": "me"}), "spec.owner"),
        (json!({"computer": "../c"}), "spec.computer: \"../c"),
        (json!({"computer": "absent"}), "spec.computer: the store has no"),
        (json!({"power": "Awake", "resources": {"limits": {"cpu": "1m"}}}), "spec.resources"),
    ] {
        cluster.apply("c", &with(wrong));
        cluster.shows("c", "conditions[0].message", field);
    }
    cluster.apply("c", &with(json!({})));
    cluster.shows("c", "conditions[0].status", "True");
    cluster.shows("c", "did", arc("arc show c --json").json()["did"].as_str().unwrap());
    assert!(cluster.pods("computer").is_empty());

    // A message wakes it, and it goes back to sleep.
    assert_eq!(arc("arc send c one, --wait").ok(), "one,");
    let sleeps = || {
        cluster.shows("c", "phase", "Asleep");
        eventually("it has no pod", || cluster.pods("computer").is_empty());
    };
    sleeps();

    // A new controller keeps the pod that it finds, and a second resource gets none.
    arc("arc set c --sleep-after never; arc start c; arc run c -- touch /tmp/here").ok();
    cluster.shows("c", "phase", "Awake");
    cluster.kill("controller");
    cluster.apply("twin", &with(json!({"power": "Awake"})));
    cluster.shows("twin", "conditions[0].reason", "Conflict");
    cluster.run("kubectl delete computer twin").ok();
    arc("arc run c -- test -e /tmp/here").ok();
    assert_eq!(cluster.pods("computer").len(), 1);

    // A pod is lost with a message in hand, which the next answers unasked.
    arc(r#"arc set c --sleep-after 1s --on-message 'sh -c "test $ARC_MESSAGE_ATTEMPT = 1 && sleep 600; cat"'; arc stop c; arc send c two,"#).ok();
    eventually("it is delivered", || {
        arc("arc messages c --json").json()[1]["state"] == "delivered"
    });
    cluster.kill("computer");
    eventually("it is answered", || arc("arc messages c --json").json()[1]["reply"] == "two,");
    sleeps();

    // The resource holds it awake, and then asleep. Deleting it loses nothing.
    cluster.apply("c", &with(json!({"power": "Awake"})));
    cluster.shows("c", "phase", "Awake");
    arc("arc set c --sleep-after never; arc start c; arc run c -- touch third").ok();
    cluster.apply("c", &with(json!({"power": "Asleep"})));
    sleeps();
    cluster.apply("c", &with(json!({})));
    arc("arc start c; arc run c -- touch fourth").ok();
    cluster.run("kubectl delete computer c").ok();
    eventually("its pod goes", || cluster.pods("computer").is_empty());
    assert_eq!(arc("arc show c --json").json()["state"], "stopped");
    cluster.apply("again", &with(json!({})));
    assert_eq!(arc("arc run c -- sh -c 'cat seen; echo *'").ok(), "one,brought fourth seen third");
    arc("arc prove c -o proof; arc verify proof").ok();
    let events =
        cluster.run("kubectl get events --field-selector involvedObject.kind=Computer").ok();
    for reason in ["InvalidSpec", "Waking", "Awake", "Asleep", "Lost", "Conflict"] {
        assert!(events.contains(reason), "{reason}: {events}");
    }

    // A machine that has failed never says that its pod has ended.
    cluster.apply("again", &with(json!({"power": "Awake"})));
    cluster.shows("again", "phase", "Awake");
    let pod = "kubectl get pods -l app.kubernetes.io/component=computer -o jsonpath='{.items[0].metadata.uid}'";
    cluster
        .until("its pod stays", &format!("{} | grep 36500d", pod.replace("metadata.uid", "spec")));
    let (lost, name) = (cluster.run(pod).ok(), cluster.pods("computer").remove(0));
    lab.write(&format!("pods/{name}/vanish"), "");
    cluster.run(&format!("kubectl delete pod {name} --grace-period 1 --wait=false")).ok();
    cluster.until("it has another", &format!("uid=$({pod}); test $uid != {lost}"));
}
