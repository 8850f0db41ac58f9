# A bucket, an image registry, and a service account that can reach only those. It has not been applied.

terraform {
  required_version = ">= 1.5"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = ">= 5.0"
    }
  }
}

variable "project" {
  description = "The Google Cloud project."
  type        = string
}

variable "region" {
  description = "Where the bucket, the registry and the workers are."
  type        = string
}

variable "source_buckets" {
  description = "Other buckets, from which the workers may only read."
  type        = set(string)
  default     = []
}

variable "launchers" {
  description = "Who may start jobs and use the store, such as user:NAME@example.com."
  type        = set(string)
}

provider "google" {
  project = var.project
  region  = var.region
}

resource "google_project_service" "needed" {
  for_each           = toset(["artifactregistry", "compute", "dataflow", "iam", "storage"])
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

resource "google_storage_bucket" "store" {
  name                        = "${var.project}-phistore"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  depends_on                  = [google_project_service.needed]

  lifecycle_rule {
    condition {
      age            = 7
      matches_prefix = ["temp/"]
    }
    action {
      type = "Delete"
    }
  }
}

resource "google_artifact_registry_repository" "images" {
  repository_id = "phistore"
  format        = "DOCKER"
  location      = var.region
  depends_on    = [google_project_service.needed]
}

resource "google_service_account" "worker" {
  account_id   = "phistore-worker"
  display_name = "phistore's Dataflow workers"
  depends_on   = [google_project_service.needed]
}

locals {
  worker = "serviceAccount:${google_service_account.worker.email}"
}

resource "google_project_iam_member" "worker" {
  project = var.project
  role    = "roles/dataflow.worker"
  member  = local.worker
}

resource "google_storage_bucket_iam_member" "store" {
  for_each = merge({ worker = local.worker }, { for member in var.launchers : member => member })
  bucket   = google_storage_bucket.store.name
  role     = "roles/storage.objectUser"
  member   = each.value
}

resource "google_storage_bucket_iam_member" "sources" {
  for_each = var.source_buckets
  bucket   = each.key
  role     = "roles/storage.objectViewer"
  member   = local.worker
}

resource "google_artifact_registry_repository_iam_member" "worker" {
  repository = google_artifact_registry_repository.images.name
  location   = var.region
  role       = "roles/artifactregistry.reader"
  member     = local.worker
}

resource "google_project_iam_member" "launchers" {
  for_each = var.launchers
  project  = var.project
  role     = "roles/dataflow.developer"
  member   = each.key
}

resource "google_service_account_iam_member" "launchers" {
  for_each           = var.launchers
  service_account_id = google_service_account.worker.name
  role               = "roles/iam.serviceAccountUser"
  member             = each.key
}

output "store" {
  value = "${google_storage_bucket.store.url}/store"
}

output "temp_location" {
  value = "${google_storage_bucket.store.url}/temp"
}

output "registry" {
  value = "${var.region}-docker.pkg.dev/${var.project}/${google_artifact_registry_repository.images.repository_id}"
}

output "service_account_email" {
  value = google_service_account.worker.email
}
