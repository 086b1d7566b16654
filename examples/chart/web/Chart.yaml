apiVersion: v2
name: web
version: 1.0.0
description: A web server, with a migration that runs before each upgrade
