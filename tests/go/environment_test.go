// Package operator makes the requests of an operator's envtest suite, with client-go, to the cluster that KUBECONFIG names.
package operator

import (
	"context"
	"encoding/base64"
	"io"
	"log"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
)

type object = map[string]any

var (
	ctx       = context.Background()
	config    *rest.Config
	typed     *kubernetes.Clientset
	untyped   *dynamic.DynamicClient
	widgetsV1 = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
	widgetsV2 = schema.GroupVersionResource{Group: "example.com", Version: "v2", Resource: "widgets"}
)

func TestMain(m *testing.M) {
	if os.Getenv("USE_EXISTING_CLUSTER") != "true" || os.Getenv("KUBECONFIG") == "" {
		log.Fatal("set USE_EXISTING_CLUSTER=true, and KUBECONFIG to a cluster that may be changed")
	}
	connect()
	must(typed.CoreV1().Namespaces().Get(ctx, "default", metav1.GetOptions{}))

	server, bundle := startWebhooks()
	manifests := readManifests(server.URL, base64.StdEncoding.EncodeToString(bundle))
	// The second round updates, as the next package's suite does on the same cluster.
	for range 2 {
		for _, manifest := range manifests {
			install(manifest.DeepCopy())
		}
	}
	check(poll(func() bool { return isDiscovered(widgetsV1) && isDiscovered(widgetsV2) }))
	check(poll(webhooksAreCalled))

	code := m.Run()

	// A suite stops its manager, and so its webhooks, before it stops the environment.
	server.Close()
	for _, manifest := range manifests {
		check(resourceOf(manifest).Delete(ctx, manifest.GetName(), metav1.DeleteOptions{}))
	}
	check(poll(func() bool { return !isDiscovered(widgetsV1) }))
	os.Exit(code)
}

// connect keeps only the credentials that are inline, since envtest's own kubeconfig has no others.
func connect() {
	loaded := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config = &rest.Config{Host: loaded.Host, BearerToken: loaded.BearerToken, QPS: -1}
	config.CAData, config.CertData, config.KeyData = loaded.CAData, loaded.CertData, loaded.KeyData
	untyped = dynamic.NewForConfigOrDie(config)
	// controller-runtime sends built-in kinds as protobuf.
	protobuf := rest.CopyConfig(config)
	protobuf.ContentType = runtime.ContentTypeProtobuf
	typed = kubernetes.NewForConfigOrDie(protobuf)
}

func readManifests(url, bundle string) (manifests []*unstructured.Unstructured) {
	file := must(os.Open("testdata/manifests.yaml"))
	defer file.Close()
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		manifest := &unstructured.Unstructured{}
		err := decoder.Decode(manifest)
		if err == io.EOF {
			return manifests
		}
		check(err)
		hooks, _ := manifest.Object["webhooks"].([]any)
		for _, hook := range hooks {
			path, _, _ := unstructured.NestedString(hook.(object), "clientConfig", "service", "path")
			// The path has a slash of its own, so the URL has two, as envtest's does.
			hook.(object)["clientConfig"] = object{"url": url + "/" + path, "caBundle": bundle}
		}
		if spec, isDefinition := manifest.Object["spec"].(object); isDefinition {
			spec["conversion"] = object{"strategy": "Webhook", "webhook": object{
				"conversionReviewVersions": []any{"v1", "v1beta1"},
				"clientConfig":             object{"url": url + "/convert", "caBundle": bundle},
			}}
		}
		manifests = append(manifests, manifest)
	}
}

func resourceOf(manifest *unstructured.Unstructured) dynamic.ResourceInterface {
	mapper := restmapper.NewDiscoveryRESTMapper(must(restmapper.GetAPIGroupResources(typed.Discovery())))
	kind := manifest.GroupVersionKind()
	return untyped.Resource(must(mapper.RESTMapping(kind.GroupKind(), kind.Version)).Resource)
}

func install(manifest *unstructured.Unstructured) {
	resource := resourceOf(manifest)
	check(poll(func() bool {
		existing, err := resource.Get(ctx, manifest.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = resource.Create(ctx, manifest, metav1.CreateOptions{})
		} else if err == nil {
			manifest.SetResourceVersion(existing.GetResourceVersion())
			_, err = resource.Update(ctx, manifest, metav1.UpdateOptions{})
		}
		if !apierrors.IsConflict(err) {
			check(err)
		}
		return err == nil
	}))
}

func isDiscovered(resource schema.GroupVersionResource) bool {
	list, err := typed.Discovery().ServerResourcesForGroupVersion(resource.GroupVersion().String())
	return err == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource })
}

// webhooksAreCalled is also true when a call fails, so that the tests can say why.
func webhooksAreCalled() bool {
	options := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := untyped.Resource(widgetsV1).Namespace("default").Create(ctx, widget("probe", 11), options)
	return err != nil && !apierrors.IsNotFound(err)
}

func widget(name string, size int64) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: object{
		"apiVersion": "example.com/v1", "kind": "Widget", "metadata": object{"name": name}, "spec": object{"size": size},
	}}
}

// newNamespace returns a namespace's name, and its widgets. The test ends only when the namespace is gone.
func newNamespace(t *testing.T) (string, dynamic.ResourceInterface) {
	namespaces := typed.CoreV1().Namespaces()
	wanted := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "go-"}}
	name := must(namespaces.Create(ctx, wanted, metav1.CreateOptions{})).Name
	t.Cleanup(func() {
		namespaces.Delete(ctx, name, metav1.DeleteOptions{})
		eventually(t, "the namespace is gone", func() bool { return isGone(namespaces.Get(ctx, name, metav1.GetOptions{})) })
	})
	return name, untyped.Resource(widgetsV1).Namespace(name)
}

func isGone[T any](_ T, err error) bool { return apierrors.IsNotFound(err) }

func field(o *unstructured.Unstructured, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...)
	return value
}

func poll(condition func() bool) error {
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 2*time.Minute, true,
		func(context.Context) (bool, error) { return condition(), nil })
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	if poll(condition) != nil {
		t.Fatalf("timed out waiting until %s", what)
	}
}

func equal(t *testing.T, got, wanted any) {
	t.Helper()
	if got != wanted {
		t.Errorf("got %#v, wanted %#v", got, wanted)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
