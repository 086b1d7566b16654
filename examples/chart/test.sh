#!/bin/sh
# Run it with: kubeling run -- sh test.sh
set -eu
cd "$(dirname "$0")"

images() { kubectl get deployment shop -o 'jsonpath={..image} {.status.availableReplicas}'; }

helm install shop ./web --wait
test "$(images)" = "web:1 2"

# A migration that fails stops the upgrade, and leaves the old version running.
if helm upgrade shop ./web --set image=web:2 --values failing-migration.yaml --wait; then exit 1; fi
test "$(kubectl logs job/shop-migration)" = "column already exists"
test "$(images)" = "web:1 2"

helm upgrade shop ./web --set image=web:2 --reset-values --wait
test "$(images)" = "web:2 2"
echo "The chart works."
