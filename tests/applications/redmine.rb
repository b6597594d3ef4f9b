# The tasks that application.py lists, run in Redmine's folder.

require File.expand_path("config/environment")
ActiveJob::Base.queue_adapter = :test

SETTINGS = %w[
  host_name protocol default_language text_formatting ui_theme user_format date_format login_required
  self_registration rest_api_enabled default_projects_modules issue_list_default_columns attachment_max_size
].freeze

def install(owner)
  Redmine::DefaultData::Loader.load("en")
  Setting.host_name = "tracker.example.org"
  Setting.ui_theme = "alternate"
  Setting.rest_api_enabled = "1"
  # As the settings' form does, this stores the defaults too.
  SETTINGS.each { |name| Setting[name] = Setting[name] }
  Setting.mail_from = "#{owner.name} <#{owner.email}>"
  Setting.welcome_text = "Welcome. For an account, call #{owner.name} on #{owner.phone}."
  Setting.emails_footer = "Sent for #{owner.name}, #{owner.street}, #{owner.city}"
  %w[Phone Address].each { |name| UserCustomField.create!(name: name, field_format: "string") }
  everywhere = { is_for_all: true, trackers: Tracker.all }
  ["Customer", "Customer phone", "Site address"].each do |name|
    IssueCustomField.create!(name: name, field_format: "string", **everywhere)
  end
  IssueCustomField.create!(name: "Severity", field_format: "list", possible_values: %w[Minor Major], **everywhere)
end

def fields(type, *values)
  type.order(:id).ids.zip(values).to_h
end

def add_user(person, user)
  user.assign_attributes(login: person.login, firstname: person.first_name, lastname: person.last_name,
                         mail: person.email, password: SecureRandom.hex, must_change_passwd: false,
                         custom_field_values: fields(UserCustomField, person.phone, "#{person.street}, #{person.city}"))
  user.save!
  user.pref.update!(time_zone: "Lisbon", comments_sorting: "desc")
  user.email_addresses.create!(address: "#{person.login}@home.example.net") if user.id % 4 == 0
  %w[api feeds session].each { |action| Token.create!(user: user, action: action) }
  user
end

def add_issue(project, user, person, other, index)
  User.current = user
  subjects = ["The export times out", "#{person.name} cannot log in", "Mail to #{person.email} bounces"]
  issue = Issue.create!(
    project: project, author: user, assigned_to: user, tracker: Tracker.sorted[index % 3], subject: subjects[index % 3],
    description: "Reported by #{person.name} (#{person.email}). The log says:\n\n" \
                 "Failed login for '#{person.login}' from #{person.ip}",
    custom_field_values: fields(IssueCustomField, person.name, person.phone, person.street, %w[Minor Major][index % 2])
  )
  change_issue(Issue.find(issue.id), user, person, other) if index.even?
  TimeEntry.create!(issue: issue, user: user, author: user, hours: 1.5, spent_on: Date.today,
                    activity: TimeEntryActivity.first, comments: index.odd? ? "Testing" : "Call with #{person.name}")
end

# The journal's details keep the old values.
def change_issue(issue, user, person, other)
  issue.init_journal(user, "I rang #{person.phone}. #{other.name} takes over, at #{other.email}.")
  issue.attachments << Attachment.new(file: "Signed.", filename: "Contract #{person.name}.txt", author: user,
                                      description: "Signed at #{person.street}")
  issue.update!(status: IssueStatus.sorted.second, description: "#{issue.description}\n\nAsk #{other.name}.",
                custom_field_values: fields(IssueCustomField, other.name, other.phone, other.street, "Major"))
end

# Each text is a version.
def add_page(project, title, *texts)
  page = WikiPage.new(wiki: project.wiki, title: title)
  page.content = WikiContent.new(page: page, author: User.current)
  texts.each do |text|
    page.content.text = text
    page.save! && page.content.save!
  end
end

def add_project(name, users, people)
  project = Project.create!(name: name, identifier: name.parameterize, description: "Led by #{users.first.name}.")
  users.each_with_index do |user, index|
    Member.create!(project: project, user: user, roles: [Role.givable[index % 2]])
  end
  contacts = people.map { |person| "* #{person.name}, #{person.phone}, #{person.email}" }
  add_page(project.reload, "Wiki", contacts.join("\n"), "Whom to call:\n\n#{contacts.first(5).join("\n")}")
  people.first(3).each { |person| add_page(project, person.name, "#{person.name} lives at #{person.street}.") }
  project
end

# The last fifteen people are customers, who have no account.
def fill(input)
  people = input.map { |person| OpenStruct.new(first_name: person["first"], last_name: person["last"], **person) }
  install(people.first)
  User.current = User.find_by!(admin: true)
  users = people[...-15].map.with_index { |person, index| add_user(person, index.zero? ? User.current : User.new) }
  projects = ["Field service", "Web shop"].zip(people.each_slice(30)).map { |name, all| add_project(name, users, all) }
  people.each_with_index do |person, index|
    add_issue(projects[index / 30], users[(index + 1) % users.size].reload, person, people[index - 7], index)
  end
  users.map(&:hashed_password) + Token.pluck(:value)
end

def describe(_)
  rows = ->(model, *columns) { model.order(:id).pluck(:id, *columns) }
  {
    settings: SETTINGS.index_with { |name| Setting[name] },
    roles: {
      permissions: Role.order(:id).map { |role| [role.name, role.builtin, role.issues_visibility, role.permissions] },
      members: rows[MemberRole, :member_id, :role_id],
      principals: rows[Principal, :type, :admin, :status]
    },
    structure: {
      trackers: rows[Tracker, :name], statuses: rows[IssueStatus, :name, :is_closed],
      enumerations: rows[Enumeration, :type, :name], modules: rows[EnabledModule, :name],
      fields: rows[CustomField, :type, :name, :field_format, :possible_values],
      changes: rows[JournalDetail, :property, :prop_key], attachments: rows[Attachment, :container_type],
      preferences: UserPreference.order(:id).map(&:comments_sorting)
    },
    counts: [User, EmailAddress, Project, Issue, Journal, CustomValue, WikiPage, WikiContentVersion, TimeEntry,
             WorkflowTransition].to_h { |model| [model.name, model.count] }
  }
end

def contents(_)
  issue = Issue.first
  project = "/projects/#{issue.project.to_param}"
  start_page = ERB::Util.url_encode(issue.project.wiki.start_page)
  {
    names: User.logged.map { |user| "#{user.firstname} #{user.lastname}" },
    pages: [
      ["/", Setting.app_title], [project, issue.project.name], ["#{project}/issues?sort=id", issue.subject],
      ["/issues/#{issue.id}", issue.subject], ["/issues/#{issue.id}", "id=\"change-#{issue.journals.first.id}\""],
      ["#{project}/wiki", "wiki-page"], ["#{project}/wiki/#{start_page}/1", "wiki-page"]
    ]
  }
end

# Every user must still be valid, with the masked login, names and address.
def logins(_)
  User.logged.order(:id).map { |user| user.validate! && user.login }
end

def reset(password)
  User.logged.each { |user| user.update!(password: password) }.size
end

puts "", send(ARGV.first, JSON.parse($stdin.read)).to_json
