package operator

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
)

// startWebhooks returns a server and its caBundle. As with envtest, that is the server's own certificate, not its authority's.
func startWebhooks() (*httptest.Server, []byte) {
	authorityKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	authority := must(cert.NewSelfSignedCACert(cert.Config{CommonName: "authority"}, authorityKey))
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	leaf := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:      pkix.Name{CommonName: "localhost"},
		IPAddresses:  []net.IP{net.IPv4(127, 0, 0, 1)},
		SerialNumber: big.NewInt(1),
		KeyUsage:     x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		NotBefore:    time.Now(),
		NotAfter:     time.Now().Add(time.Hour),
	}, authority, key.Public(), authorityKey))

	mux := http.NewServeMux()
	mux.Handle("/mutate-example-com-v1-widget", reviewer(mutate))
	mux.Handle("/validate-example-com-v1-widget", reviewer(validate))
	mux.Handle("/convert", reviewer(convert))
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{leaf}, PrivateKey: key}}}
	server.StartTLS()
	return server, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf})
}

// reviewer is a webhook: a function from a review's request to its response.
type reviewer func(request object) object

func (answer reviewer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review object
	if r.Header.Get("Content-Type") != "application/json" || json.NewDecoder(r.Body).Decode(&review) != nil {
		http.Error(w, "expected JSON", http.StatusBadRequest)
		return
	}
	request := review["request"].(object)
	response := answer(request)
	response["uid"] = request["uid"]
	// No Content-Type is set, so Go calls the answer text/plain.
	json.NewEncoder(w).Encode(object{"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
}

func mutate(request object) object {
	if request["object"].(object)["spec"].(object)["colour"] != nil {
		return object{"allowed": true}
	}
	patch := []byte(`[{"op": "add", "path": "/spec/colour", "value": "grey"}]`)
	return object{"allowed": true, "patchType": "JSONPatch", "patch": patch}
}

func validate(request object) object {
	if request["object"].(object)["spec"].(object)["size"].(float64) > 10 {
		return object{"allowed": false, "status": object{"code": 403, "reason": "Forbidden", "message": "too large"}}
	}
	return object{"allowed": true, "status": object{"metadata": object{}, "code": 200}}
}

func convert(request object) object {
	from, to := "size", "replicas"
	if request["desiredAPIVersion"] == "example.com/v1" {
		from, to = to, from
	}
	for _, item := range request["objects"].([]any) {
		item.(object)["apiVersion"] = request["desiredAPIVersion"]
		if spec, ok := item.(object)["spec"].(object); ok && spec[from] != nil {
			spec[to] = spec[from]
			delete(spec, from)
		}
	}
	return object{"convertedObjects": request["objects"], "result": object{"metadata": object{}, "status": "Success"}}
}

func TestAdmission(t *testing.T) {
	_, widgets := newNamespace(t)
	equal(t, field(must(widgets.Create(ctx, widget("small", 1), metav1.CreateOptions{})), "spec", "colour"), "grey")

	_, err := widgets.Create(ctx, widget("large", 11), metav1.CreateOptions{})
	if !apierrors.IsForbidden(err) || err.Error() != `admission webhook "validate.example.com" denied the request: too large` {
		t.Errorf("the webhook's refusal is %v", err)
	}
	_, err = widgets.Create(ctx, widget("negative", -1), metav1.CreateOptions{})
	if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "size cannot be negative") {
		t.Errorf("the rule's refusal is %v", err)
	}
}

func TestConversion(t *testing.T) {
	namespace, v1 := newNamespace(t)
	v2 := untyped.Resource(widgetsV2).Namespace(namespace)
	watcher := must(v2.Watch(ctx, metav1.ListOptions{}))
	defer watcher.Stop()

	must(v1.Create(ctx, widget("a", 2), metav1.CreateOptions{}))
	event := string(must(json.Marshal((<-watcher.ResultChan()).Object)))
	equal(t, strings.Contains(event, `"spec":{"colour":"grey","replicas":2}`), true)
	equal(t, field(&must(v2.List(ctx, metav1.ListOptions{})).Items[0], "spec", "replicas"), int64(2))

	must(v2.Patch(ctx, "a", types.MergePatchType, []byte(`{"spec": {"replicas": 3}}`), metav1.PatchOptions{}))
	equal(t, field(must(v1.Get(ctx, "a", metav1.GetOptions{})), "spec", "size"), int64(3))

	// The admission webhooks name only v1, so the write is converted for them.
	_, err := v2.Patch(ctx, "a", types.MergePatchType, []byte(`{"spec": {"replicas": 11}}`), metav1.PatchOptions{})
	equal(t, apierrors.IsForbidden(err), true)
}
