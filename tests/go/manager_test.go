package operator

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
)

type listWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// inform returns the store of an informer that has synced. Any error of its list or watch fails the test.
func inform[L runtime.Object](t *testing.T, client listWatcher[L], example runtime.Object) cache.Store {
	informer := cache.NewSharedInformer(&cache.ListWatch{
		ListFunc:  func(options metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, options) },
		WatchFunc: func(options metav1.ListOptions) (watch.Interface, error) { return client.Watch(ctx, options) },
	}, example, 0)
	check(informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { t.Error(err) }))
	go informer.Run(t.Context().Done())
	eventually(t, "the informer has synced", informer.HasSynced)
	return informer.GetStore()
}

func TestInformers(t *testing.T) {
	namespace, widgets := newNamespace(t)
	secrets, partial := typed.CoreV1().Secrets(namespace), metadata.NewForConfigOrDie(config)
	create := func(name string) {
		must(widgets.Create(ctx, widget(name, 1), metav1.CreateOptions{}))
		must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
	}
	create("listed")
	stores := map[string]cache.Store{
		"typed":             inform(t, secrets, &corev1.Secret{}),
		"unstructured":      inform(t, widgets, &unstructured.Unstructured{}),
		"converted":         inform(t, untyped.Resource(widgetsV2).Namespace(namespace), &unstructured.Unstructured{}),
		"custom metadata":   inform(t, partial.Resource(widgetsV1).Namespace(namespace), &metav1.PartialObjectMetadata{}),
		"built-in metadata": inform(t, partial.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace), &metav1.PartialObjectMetadata{}),
	}
	expect := func(count int) {
		for name, store := range stores {
			eventually(t, fmt.Sprintf("the %s informer holds %d", name, count), func() bool { return len(store.List()) == count })
		}
	}
	expect(1)
	create("watched")
	expect(2)
	check(widgets.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	check(secrets.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	expect(0)
}

func TestStatusAndConflicts(t *testing.T) {
	_, widgets := newNamespace(t)
	created := must(widgets.Create(ctx, widget("a", 1), metav1.CreateOptions{}))
	created.Object["status"] = object{"readyReplicas": int64(1)}
	updated := must(widgets.UpdateStatus(ctx, created, metav1.UpdateOptions{}))
	equal(t, field(updated, "status", "readyReplicas"), int64(1))
	equal(t, updated.GetGeneration(), int64(1))

	_, err := widgets.Update(ctx, created, metav1.UpdateOptions{})
	equal(t, apierrors.IsConflict(err), true)
	_, err = widgets.Apply(ctx, "a", widget("a", 2), metav1.ApplyOptions{FieldManager: "other"})
	equal(t, apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict), true)
	forced := must(widgets.Apply(ctx, "a", widget("a", 2), metav1.ApplyOptions{FieldManager: "other", Force: true}))
	equal(t, forced.GetGeneration(), int64(2))
}

func TestEvents(t *testing.T) {
	namespace, widgets := newNamespace(t)
	created := must(widgets.Create(ctx, widget("a", 1), metav1.CreateOptions{}))
	broadcaster := record.NewBroadcaster()
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcore.EventSinkImpl{Interface: typed.CoreV1().Events("")})
	recorder := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "operator"})
	for range 2 {
		recorder.Event(created, corev1.EventTypeNormal, "Synced", "in order")
	}
	about := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("involvedObject.kind", "Widget").String()}
	eventually(t, "the event is counted twice", func() bool {
		events := must(typed.CoreV1().Events(namespace).List(ctx, about)).Items
		return len(events) == 1 && events[0].Count == 2
	})
}

func TestLeaderElection(t *testing.T) {
	namespace, _ := newNamespace(t)
	var leader, seenBySecond atomic.Value
	campaign := func(name string, onNewLeader func(string)) context.CancelFunc {
		running, stop := context.WithCancel(t.Context())
		identity := resourcelock.ResourceLockConfig{Identity: name}
		go leaderelection.RunOrDie(running, leaderelection.LeaderElectionConfig{
			Lock:          must(resourcelock.New(resourcelock.LeasesResourceLock, namespace, "operator", typed.CoreV1(), typed.CoordinationV1(), identity)),
			LeaseDuration: time.Hour, RenewDeadline: time.Minute, RetryPeriod: 200 * time.Millisecond, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(context.Context) { leader.Store(name) }, OnStoppedLeading: func() {}, OnNewLeader: onNewLeader,
			},
		})
		return stop
	}
	stopFirst := campaign("first", nil)
	eventually(t, "the first leads", func() bool { return leader.Load() == "first" })
	campaign("second", func(name string) { seenBySecond.Store(name) })
	eventually(t, "the second follows", func() bool { return seenBySecond.Load() == "first" })
	equal(t, leader.Load(), "first")
	stopFirst()
	eventually(t, "the second leads", func() bool { return leader.Load() == "second" })
}

func TestGarbageCollection(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan} {
		t.Run(string(policy), func(t *testing.T) {
			namespace, widgets := newNamespace(t)
			maps := typed.CoreV1().ConfigMaps(namespace)
			owner := must(widgets.Create(ctx, widget("owner", 1), metav1.CreateOptions{}))
			owners := []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}
			must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owned", OwnerReferences: owners}}, metav1.CreateOptions{}))

			check(widgets.Delete(ctx, "owner", metav1.DeleteOptions{PropagationPolicy: &policy}))
			eventually(t, "the owner is gone", func() bool { return isGone(widgets.Get(ctx, "owner", metav1.GetOptions{})) })
			if policy == metav1.DeletePropagationOrphan {
				equal(t, len(must(maps.Get(ctx, "owned", metav1.GetOptions{})).OwnerReferences), 0)
				return
			}
			eventually(t, "the dependent is gone", func() bool { return isGone(maps.Get(ctx, "owned", metav1.GetOptions{})) })
		})
	}
}

func TestNamespaceWaitsForAFinalizer(t *testing.T) {
	namespace, widgets := newNamespace(t)
	namespaces, held := typed.CoreV1().Namespaces(), widget("held", 1)
	held.SetFinalizers([]string{"example.com/cleanup"})
	must(widgets.Create(ctx, held, metav1.CreateOptions{}))

	check(namespaces.Delete(ctx, namespace, metav1.DeleteOptions{}))
	eventually(t, "the widget is being deleted", func() bool {
		return must(widgets.Get(ctx, "held", metav1.GetOptions{})).GetDeletionTimestamp() != nil
	})
	equal(t, must(namespaces.Get(ctx, namespace, metav1.GetOptions{})).Status.Phase, corev1.NamespaceTerminating)
	_, err := widgets.Create(ctx, widget("late", 1), metav1.CreateOptions{})
	equal(t, apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), true)

	must(widgets.Patch(ctx, "held", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{}))
	eventually(t, "the namespace is gone", func() bool { return isGone(namespaces.Get(ctx, namespace, metav1.GetOptions{})) })
}

// envtest's AddUser works only on a control plane that envtest started, so a suite impersonates instead.
func TestAnotherUser(t *testing.T) {
	namespace, _ := newNamespace(t)
	reader := rest.CopyConfig(config)
	reader.Impersonate = rest.ImpersonationConfig{UserName: "reader"}
	maps := kubernetes.NewForConfigOrDie(reader).CoreV1().ConfigMaps(namespace)
	_, err := maps.List(ctx, metav1.ListOptions{})
	equal(t, apierrors.IsForbidden(err), true)

	must(typed.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "reader"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "reader"}},
	}, metav1.CreateOptions{}))
	eventually(t, "the user may list", func() bool {
		_, err := maps.List(ctx, metav1.ListOptions{})
		return err == nil
	})
}
