def test_each_bootstrap_object_is_what_the_write_path_would_store(http):
    """Bootstrap objects skip that path, so an update with their own content must find nothing to change or refuse."""
    versions = [version["groupVersion"] for group in http.get("/apis").body["groups"] for version in group["versions"]]
    checked = 0
    for root in ("/api/v1", *(f"/apis/{version}" for version in versions)):
        for resource in http.get(root).body["resources"]:
            if {"list", "update"} <= set(resource["verbs"]):
                for item in http.get(f"{root}/{resource['name']}").body["items"]:
                    scope = f"/namespaces/{item['metadata']['namespace']}" if resource["namespaced"] else ""
                    path = f"{root}{scope}/{resource['name']}/{item['metadata']['name']}"
                    stored = http.get(path).body
                    assert http.put(path, stored).body == stored, path
                    checked += 1
    assert checked > 150
