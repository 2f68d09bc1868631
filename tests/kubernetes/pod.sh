#!/usr/bin/env bash
# Runs the chart under a real kubelet and containerd, and has a computer answer from a real pod.
#
# Usage, as root, after tests/run.sh: tests/kubernetes/pod.sh FOLDER [HELM VALUES]
# FOLDER has `arc` and `arc-controller`. The cluster has network, mount and PID namespaces of its own.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
programs=$(realpath -e "$1")
values=${2:-computers.privileged=true}

if [ $$ -ne 1 ]; then
    # shellcheck source=tests/packages.sh
    . "$root/tests/packages.sh"
    need containerd:containerd runc:runc /usr/lib/cni/bridge:containernetworking-plugins
    work=$(mktemp -d)
    trap 'rm -rf --one-file-system "$work"; rmdir /sys/fs/cgroup/{,*/}k8s.io{/*,} 2>/dev/null || true' EXIT
    path=$programs:$root/target/tools/kubernetes/bin:$root/target/tools/minio/bin:/usr/sbin:/usr/bin
    env -i -C "$work" PATH="$path" HOME="$work" unshare --net --mount --pid --fork --kill-child --mount-proc \
        "$root/tests/kubernetes/pod.sh" "$programs" "$values"
    exit
fi

await() {
    for _ in $(seq 60); do
        "$@" >/dev/null 2>&1 && return
        sleep 1
    done
    echo "pod.sh: it never came true that $*" >&2
    return 1
}
trap 'kubectl get computers,pods; kubectl get events --field-selector type=Warning,reason!=MissingClusterDNS; tail /var/log/pods/*/*/*.log' ERR

# A kubelet would otherwise write in the machine's own folders, and change its kernel's settings.
for folder in /run /var/log /var/lib; do
    mount -t tmpfs none "$folder"
done
for settings in /proc/sys/vm /proc/sys/kernel; do
    mount --bind -o ro "$settings" "$settings"
done
for setting in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
    mount --bind "$(mktemp -p /run)" /proc/sys/$setting
    echo 0 >/proc/sys/$setting
done
mount --make-rshared /
node=10.78.0.1
ip link set lo up
ip link add pods type bridge
ip address add $node/24 dev pods
ip link set pods up
ip address add 10.96.0.1/32 dev lo

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout api.key -out api.pem -subj /CN=test \
    -addext subjectAltName=IP:10.96.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
echo made-up,admin,1,system:masters >tokens.csv
export KUBECONFIG=$PWD/kubeconfig
{
    kubectl config set-cluster test --server https://10.96.0.1 --certificate-authority api.pem
    kubectl config set-credentials test --token made-up
    kubectl config set-context test --cluster test --user test
    kubectl config use-context test
} >/dev/null
mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.78.0.0/24"}}]}
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "test.invalid/arc:1"
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
authentication: {x509: {clientCAFile: api.pem}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
resolvConf: ""
END
MINIO_ROOT_USER=made-up MINIO_ROOT_PASSWORD=made-up-secret MINIO_UPDATE=off MINIO_BROWSER=off \
    minio server --address $node:9000 s3 >minio.log 2>&1 &
etcd --data-dir etcd >etcd.log 2>&1 &
containerd --config containerd.toml >containerd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address $node --allow-privileged \
    --kubelet-preferred-address-types InternalIP --kubelet-client-certificate api.pem --kubelet-client-key api.key \
    --service-cluster-ip-range 10.96.0.0/24 --tls-cert-file api.pem --tls-private-key-file api.key \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-account-key-file api.pem \
    --service-account-signing-key-file api.key --service-account-issuer https://test.invalid >api.log 2>&1 &

# What deploy/Containerfile gives, from the tests' Debian root. It also serves as each pod's idle process.
tar -cf layer.tar -C "$root/target/tools/debian/root" .
tar -rf layer.tar -C "$programs" --transform 's,^,usr/local/bin/,' arc arc-controller
cat >config.json <<END
{"architecture": "$(dpkg --print-architecture 2>/dev/null)", "os": "linux",
 "config": {"Entrypoint": ["sleep", "infinity"], "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["test.invalid/arc:1"], "Layers": ["layer.tar"]}]' >manifest.json
await ctr version
tar -c manifest.json config.json layer.tar | ctr --namespace k8s.io images import - >/dev/null

await kubectl get namespace default
kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false --root-ca-file api.pem >manager.log 2>&1 &
kube-scheduler --kubeconfig kubeconfig --secure-port 0 --leader-elect=false >scheduler.log 2>&1 &
kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir "$PWD/kubelet" --node-ip $node \
    --hostname-override node >kubelet.log 2>&1 &
await curl -f --aws-sigv4 aws:amz:us-east-1:s3 -u made-up:made-up-secret -H x-amz-content-sha256:UNSIGNED-PAYLOAD \
    -X PUT http://$node:9000/shelf
await kubectl get node node
ARC_HOME=keys arc host card >/dev/null
kubectl create secret generic arc-host-keys --from-file keys/host
kubectl create secret generic arc-store --from-literal AWS_ENDPOINT_URL=http://$node:9000 \
    --from-literal AWS_ACCESS_KEY_ID=made-up --from-literal AWS_SECRET_ACCESS_KEY=made-up-secret
helm install arc "$root/deploy/chart" --set image=test.invalid/arc:1,url=https://arc.test,store=s3://shelf/fleet \
    --set "computers.linger=2s,$values" --wait --timeout 80s >/dev/null

export ARC_HOME=$PWD/owner
owner=$(arc id)
ARC_TOKEN=$(kubectl exec deploy/arc-front -- arc token create --owner "$owner")
ARC_HOST=http://$(kubectl get pods -l app.kubernetes.io/component=front -o jsonpath='{.items[1].status.podIP}'):7420
export ARC_TOKEN ARC_HOST
await arc --allow-http ls
arc --allow-http create c --on-message "sh -c 'cat >>seen; cp seen /world/m; cat /world/m/seen'" --sleep-after 1s
arc --allow-http mount c /m memory: --allow write
kubectl apply -f - <<END
{"apiVersion": "arc.invalid/v1alpha1", "kind": "Computer", "metadata": {"name": "c"}, "spec": {"owner": "$owner"}}
END
for expected in one onetwo; do
    began=$SECONDS
    reply=$(arc --allow-http send c "${expected: -3}" --timeout 90s)
    [ "$reply" = "$expected" ]
    echo "A pod answered in $((SECONDS - began)) s"
    kubectl wait computer c --for jsonpath='{.status.phase}=Asleep' --timeout 60s
done
arc --allow-http prove c -o proof
arc verify proof --owner "$owner"
