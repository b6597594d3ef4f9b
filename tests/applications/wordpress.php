<?php
// The tasks that application.py lists, run in WordPress's folder.

if ($argv[1] === 'fill') {
    define('WP_INSTALLING', true);
    define('WP_SITEURL', "http://{$_SERVER['HTTP_HOST']}");
}
require getcwd() . '/wp-load.php';
require_once ABSPATH . 'wp-admin/includes/upgrade.php';

const ROLES = ['administrator', 'author', 'editor', 'contributor', 'subscriber', 'subscriber', 'customer', 'customer'];
const SETTINGS = [
    'siteurl', 'home', 'template', 'stylesheet', 'blog_charset', 'html_type', 'db_version', 'active_plugins',
    'permalink_structure', 'date_format', 'time_format', 'timezone_string', 'posts_per_page', 'show_on_front',
    'default_role', 'default_category', 'users_can_register', 'comment_moderation', 'sidebars_widgets',
];

function must($result) {
    return is_wp_error($result) ? throw new Exception($result->get_error_message()) : $result;
}

function billing($person, $prefix) {
    $fields = [
        'first_name' => $person->first, 'last_name' => $person->last, 'address_1' => $person->street,
        'city' => $person->city, 'country' => $person->country, 'phone' => $person->phone, 'email' => $person->email,
    ];
    return array_combine(array_map(fn($key) => $prefix . $key, array_keys($fields)), $fields);
}

function add_member($person, $role) {
    $id = username_exists($person->login) ?: must(wp_create_user($person->login, wp_generate_password()));
    must(wp_update_user([
        'ID' => $id, 'role' => $role, 'user_email' => $person->email, 'display_name' => $person->name,
        'first_name' => $person->first, 'last_name' => $person->last,
        'user_url' => "https://example.net/~$person->login",
        'description' => "$person->name grows vegetables in $person->city. Write to $person->email.",
        'meta_input' => billing($person, 'billing_'),
    ]));
    $_SERVER['REMOTE_ADDR'] = $person->ip;
    $_SERVER['HTTP_USER_AGENT'] = 'Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0';
    WP_Session_Tokens::get_instance($id)->create(time() + YEAR_IN_SECONDS);
    return $id;
}

// The first text stays in a revision.
function add_post($author, $person, $is_interview) {
    $block = fn($text) => "<!-- wp:paragraph -->\n<p>$text</p>\n<!-- /wp:paragraph -->\n";
    $id = must(wp_insert_post([
        'post_author' => $author, 'post_status' => 'publish', 'tags_input' => ['harvest'],
        'post_title' => $is_interview ? "An interview with $person->name" : 'Notes from the allotments',
        'meta_input' => ['contact' => ['name' => $person->name, 'phone' => $person->phone, 'visible' => true]],
    ], true));
    $link = "<a href=\"mailto:$person->email\">$person->name</a>";
    foreach (["Visit $person->name at $person->street, or call $person->phone.", "Ask $link for seeds."] as $text) {
        $content = $block('The beans came up early this year, and the frost spared them.') . $block($text);
        must(wp_update_post(['ID' => $id, 'post_content' => $content], true));
    }
    if ($is_interview) {
        $portrait = ['post_title' => $person->name, 'post_mime_type' => 'image/jpeg', 'post_author' => $author];
        must(wp_insert_attachment($portrait, sanitize_file_name("$person->name.jpg"), $id, true));
    }
    return $id;
}

function add_comment($post, $person, $user, $text) {
    wp_insert_comment([
        'comment_post_ID' => $post, 'user_id' => $user, 'comment_content' => $text, 'comment_author' => $person->name,
        'comment_author_email' => $person->email, 'comment_author_IP' => $person->ip,
        'comment_author_url' => "https://example.net/~$person->login", 'comment_agent' => $_SERVER['HTTP_USER_AGENT'],
    ]);
}

function add_order($person, $user) {
    must(wp_insert_post([
        'post_type' => 'shop_order', 'post_status' => 'private', 'post_title' => 'Order', 'post_author' => 1,
        'meta_input' => billing($person, '_billing_') + [
            '_customer_user' => $user, '_customer_ip_address' => $person->ip, '_order_total' => '24.50',
        ],
    ], true));
}

// The last fifteen people are guests, who comment and buy without an account.
function fill($people) {
    global $wpdb, $wp_rewrite;
    [$owner, $keeper] = $people;
    wp_install('The Garden Club', $owner->login, $owner->email, true, '', wp_generate_password());
    wp_installing(false);
    wp_set_current_user(1);
    $wp_rewrite->set_permalink_structure('/%year%/%postname%/');
    update_option('timezone_string', 'Europe/Lisbon');
    add_role('customer', 'Customer', ['read' => true]);
    $users = $posts = [];
    foreach (array_slice($people, 0, -15) as $index => $person) {
        $users[] = add_member($person, ROLES[$index % count(ROLES)]);
    }
    foreach (range(0, 19) as $index) {
        $posts[] = add_post($users[$index % 3], $people[3 * $index], $index % 2);
    }
    foreach ($people as $index => $person) {
        $other = $people[($index + 7) % count($people)];
        $texts = ['Lovely, thank you!', "I heard the same from $other->name.", "Call me on $person->phone."];
        add_comment($posts[$index % 20], $person, $users[$index] ?? 0, $texts[$index % 3]);
        if ($index >= 30) {
            add_order($person, $users[$index] ?? 0);
        }
    }
    must(wp_create_user_request(end($people)->email, 'export_personal_data'));
    must(get_password_reset_key(get_userdata($users[4])));
    update_option('shop_settings', ['currency' => 'EUR', 'keeper' => billing($keeper, ''), 'tax' => 23]);
    update_option('shop_stock_recipient', $keeper->email);
    update_option('widget_text', [
        2 => ['title' => 'Contact', 'text' => "$owner->name, $owner->street, $owner->phone"], '_multiwidget' => 1,
    ]);
    flush_rewrite_rules(false);
    return array_merge(
        $wpdb->get_col("SELECT user_pass FROM $wpdb->users"),
        $wpdb->get_col("SELECT user_activation_key FROM $wpdb->users WHERE user_activation_key <> ''"),
    );
}

// The types in a value, and the keys of its fields. A serialised value that is broken reads as false.
function shape($value) {
    return is_array($value) ? array_map('shape', $value) : gettype($value);
}

function describe() {
    $users = get_users(['orderby' => 'ID']);
    $posts = get_posts(['numberposts' => -1, 'orderby' => 'ID']);
    $count = fn($type, $status) => (new WP_Query(['post_type' => $type, 'post_status' => $status]))->found_posts;
    return [
        'settings' => array_combine(SETTINGS, array_map('get_option', SETTINGS)),
        'roles' => ['capabilities' => wp_roles()->roles, 'users' => array_column($users, 'roles', 'ID')],
        'structure' => [
            'options' => shape([get_option('shop_settings'), get_option('widget_text')]),
            'contacts' => shape(array_map(fn($post) => $post->contact, $posts)),
            'blocks' => array_map(fn($post) => array_column(parse_blocks($post->post_content), 'blockName'), $posts),
            'taxonomies' => array_column(get_terms(['hide_empty' => false]), 'taxonomy', 'term_id'),
        ],
        'counts' => [
            'posts' => count($posts), 'revisions' => $count('revision', 'inherit'),
            'orders' => $count('shop_order', 'private'),
            'attachments' => wp_count_attachments(), 'comments' => wp_count_comments()->approved,
        ],
    ];
}

function contents() {
    $post = get_posts(['orderby' => 'ID'])[0];
    $path = wp_make_link_relative(get_permalink($post));
    $comment = get_comments(['post_id' => $post->ID])[0];
    return [
        'names' => array_map(fn($user) => "$user->first_name $user->last_name", get_users()),
        'pages' => [
            ['/', 'wp-block-post-title'],
            [$path, html_entity_decode(get_the_title($post))],
            [$path, "id=\"comment-$comment->comment_ID\""],
            [wp_make_link_relative(get_author_posts_url($post->post_author)), "author-$post->post_author"],
            ['/feed/', '<item>'],
        ],
    ];
}

function reset_passwords($password) {
    foreach (get_users() as $user) {
        wp_set_password($password, $user->ID);
    }
}

$input = json_decode(stream_get_contents(STDIN));
echo "\n", json_encode(match ($argv[1]) {
    'fill' => fill($input),
    'describe' => describe(),
    'contents' => contents(),
    'logins' => array_column(get_users(['orderby' => 'ID']), 'user_login'),
    'reset' => reset_passwords($input),
}, JSON_THROW_ON_ERROR);
